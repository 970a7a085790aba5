//! The one table of the fields that hold credentials, or that hold opaque values which often do.
//!
//! It follows the API types that each project publishes, their older versions included. A path passes through lists.
//! Within a path, `*` is any name that no other path spells out there. At its end, `*` keeps the keys of a map.

/// The resources that are there to hold secrets.
pub const SECRETS: [&str; 2] = ["secrets", "internalsecrets.core.gardener.cloud"];

const OF_AN_APPLICATION: &[&str] = &[
    "source.helm.parameters.value",
    "source.helm.values",
    "source.helm.valuesObject",
    "source.plugin.env.value",
    "sources.helm.parameters.value",
    "sources.helm.values",
    "sources.helm.valuesObject",
    "sources.plugin.env.value",
    "sourceHydrator.drySource.helm.parameters.value",
    "sourceHydrator.drySource.helm.values",
    "sourceHydrator.drySource.helm.valuesObject",
];
const OF_A_NODE_DRIVER: &[&str] = &[
    "accessToken",
    "applicationCredentialSecret",
    "authEncodedJson",
    "clientSecret",
    "cloudConfig",
    "cloudInit",
    "customData",
    "kubeconfigContent",
    "password",
    "privateKeyFile",
    "rootPass",
    "secretKey",
    "sessionToken",
    "sshKeyContents",
    "sshPassword",
    "token",
    "userData",
    "userDataFile",
    "userdata",
];
const OF_A_TEMPLATE: &[&str] = &["objects.data.*", "objects.stringData", "parameters.value"];

pub const TABLE: &[Row] = &[
    hide(&SECRETS, &["data.*", "stringData"]),
    //
    // ConfigMaps of Helm, Terraform, RKE, Argo CD and KubeSphere
    //
    hide(&["configmaps"], &["data.release"]).if_labelled("owner", "helm"),
    hide(&["configmaps"], &["data.release"]).if_labelled("OWNER", "TILLER"),
    hide(
        &["configmaps"],
        &[
            "cluster-state",
            r"dex\.config",
            "full-cluster-state",
            r"kubesphere\.yaml",
            r"oidc\.config",
            "rke-user-addon",
            "rke-user-includes-addons",
            r"terraform\.tfstate",
            r"terraform\.tfstate\.backup",
            r"terraform\.tfvars",
            "tfstate",
        ],
    )
    .under(&["data", "binaryData"]),
    //
    // Gardener
    //
    hide(
        &["shootstates.core.gardener.cloud"],
        &["spec.gardener.data", "spec.extensions.state", "spec.resources.data"],
    ),
    hide(
        &["controllerdeployments.core.gardener.cloud"],
        &["helm.values", "helm.rawChart", "providerConfig"],
    ),
    hide(
        &["controllerregistrations.core.gardener.cloud"],
        &["spec.deployment.providerConfig"],
    ),
    hide(
        &["extensions.operator.gardener.cloud"],
        &["admission.values", "extension.runtimeClusterValues", "extension.values"],
    )
    .under(&["spec.deployment"]),
    hide(&["*.extensions.gardener.cloud"], &["status.state"]),
    hide(
        &["operatingsystemconfigs.extensions.gardener.cloud"],
        &[
            "spec.files.content.inline.data",
            "status.extensionFiles.content.inline.data",
        ],
    ),
    hide(
        &["operatingsystemconfigs.extensions.gardener.cloud"],
        &["content", "dropIns.content"],
    )
    .under(&["spec.units", "status.extensionUnits"]),
    hide(
        &[
            "bastions.extensions.gardener.cloud",
            "workers.extensions.gardener.cloud",
        ],
        &["spec.pools.userData", "spec.userData"],
    ),
    hide(
        &[
            "shoots.core.gardener.cloud",
            "clusters.extensions.gardener.cloud",
            "managedseedsets.seedmanagement.gardener.cloud",
            "gardens.operator.gardener.cloud",
        ],
        &["kubernetes.kubeAPIServer.oidcConfig.clientAuthentication.secret"],
    )
    .under(&[
        "spec",
        "spec.shoot.spec",
        "spec.shootTemplate.spec",
        "spec.virtualCluster",
    ]),
    hide(&["*.settings.gardener.cloud"], &["spec.client.secret"]),
    //
    // Cluster API, with its providers for kubeadm, RKE2, k3s and Helm
    //
    hide(
        &["*.bootstrap.cluster.x-k8s.io", "*.controlplane.cluster.x-k8s.io"],
        &[
            "agentConfig.additionalUserData",
            "files.content",
            "ignition.containerLinuxConfig.additionalConfig",
            "initConfiguration.bootstrapTokens.token",
            "joinConfiguration.discovery.bootstrapToken.token",
            "joinConfiguration.discovery.file.kubeConfig.user.authProvider.config",
            "joinConfiguration.discovery.file.kubeConfig.user.exec.env.value",
            "joinConfiguration.discovery.tlsBootstrapToken",
            "users.passwd",
        ],
    )
    .under(&[
        "spec",
        "spec.kthreesConfigSpec",
        "spec.kubeadmConfigSpec",
        "spec.template.spec",
        "spec.template.spec.kthreesConfigSpec",
        "spec.template.spec.kubeadmConfigSpec",
    ]),
    hide(&["*.bootstrap.cluster.x-k8s.io"], &["status.bootstrapData"]),
    hide(&["*.addons.cluster.x-k8s.io"], &["spec.values", "spec.valuesTemplate"]),
    //
    // Open Cluster Management, whose manifests may be Secrets
    //
    hide(
        &[
            "*.work.open-cluster-management.io",
            "addontemplates.addon.open-cluster-management.io",
        ],
        &["workload.manifests.data.*", "workload.manifests.stringData"],
    )
    .under(&["spec", "spec.agentSpec", "spec.manifestWorkTemplate"]),
    //
    // Argo CD, and other holders of Helm values
    //
    hide(&["applications.argoproj.io"], OF_AN_APPLICATION).under(&[
        "spec",
        "operation.sync",
        "status.history",
        "status.operationState.operation.sync",
        "status.operationState.syncResult",
        "status.sourceHydrator.*",
        "status.sync.comparedTo",
    ]),
    hide(&["applications.argoproj.io"], &["operation.sync.manifests"]),
    hide(
        &["applications.argoproj.io"],
        &["status.operationState.operation.sync.manifests"],
    ),
    hide(&["applicationsets.argoproj.io"], OF_AN_APPLICATION).under(&[
        "spec.template.spec",
        "spec.generators.*.template.spec",
        "spec.generators.*.generators.*.template.spec",
    ]),
    hide(&["applicationsets.argoproj.io"], &["spec.templatePatch"]),
    hide(
        &["argocds.argoproj.io"],
        &[
            "applicationSet.webhookServer.route.tls.key",
            "dex.config",
            r"extraConfig.dex\.config",
            r"extraConfig.oidc\.config",
            "grafana.route.tls.key",
            "oidcConfig",
            "prometheus.route.tls.key",
            "server.route.tls.key",
            "sso.dex.config",
        ],
    )
    .under(&["spec"]),
    hide(&["notificationsconfigurations.argoproj.io"], &["spec.services.*"]),
    hide(&["helmreleases.helm.toolkit.fluxcd.io"], &["spec.values"]),
    hide(
        &["*.helm.cattle.io"],
        &["spec.chartContent", "spec.set", "spec.values", "spec.valuesContent"],
    ),
    //
    // vCluster Platform
    //
    hide(
        &["accesskeys.storage.loft.sh", "ownedaccesskeys.management.loft.sh"],
        &[
            "key",
            "oidcLogin.accessToken",
            "oidcLogin.idToken",
            "oidcLogin.refreshToken",
        ],
    )
    .under(&["spec"]),
    hide(
        &["configs.management.loft.sh"],
        &[
            "spec.raw",
            "status.apps.predefinedApps.initialValues",
            "status.apps.repositories.password",
            "status.auth.*.clientSecret",
            "status.auth.connectors.*.clientSecret",
            "status.auth.rancher.bearerToken",
            "status.database.dataSource",
            "status.oidc.clients.clientSecret",
            "status.vault.auth.token",
        ],
    ),
    hide(
        &["*.loft.sh"],
        &[
            "clientSecret",
            "config",
            "data.*",
            "devPod.*.token",
            "helm.password",
            "helm.values",
            "manifests",
            "metal3.deploy.*.helmValues",
            "parameters",
            "task.appTask.appReference.parameters",
            "task.helm.release.config",
            "vault.auth.token",
            "versions.config",
        ],
    )
    .under(&["spec"]),
    hide(
        &["*.loft.sh"],
        &[
            "apps.parameters",
            "charts.values",
            "helmRelease.chart.password",
            "helmRelease.values",
            "objects",
            "spaceTemplate.apps.parameters",
            "spaceTemplate.charts.values",
            "spaceTemplate.objects",
        ],
    )
    .under(&[
        "spec.template",
        "spec.versions.template",
        "status.space",
        "status.spaceObjects",
        "status.virtualCluster",
        "status.virtualClusterObjects",
    ]),
    //
    // Rancher
    //
    hide(
        &["samltokens.management.cattle.io", "tokens.management.cattle.io"],
        &["token"],
    ),
    hide(&["users.management.cattle.io"], &["password"]),
    hide(&["clusterauthtokens.cluster.cattle.io"], &["hash"]),
    hide(
        &["kubeconfigs.ext.cattle.io", "tokens.ext.cattle.io"],
        &["status.bearerToken", "status.hash", "status.value"],
    ),
    hide(
        &["clusterregistrationtokens.management.cattle.io"],
        &[
            "command",
            "insecureCommand",
            "insecureNodeCommand",
            "insecureWindowsNodeCommand",
            "manifestUrl",
            "nodeCommand",
            "token",
            "windowsNodeCommand",
        ],
    )
    .under(&["status"]),
    hide(
        &["authconfigs.management.cattle.io"],
        &[
            "applicationSecret",
            "clientSecret",
            "oauthCredential",
            "openLdapConfig.serviceAccountPassword",
            "privateKey",
            "serviceAccountCredential",
            "serviceAccountPassword",
            "spKey",
        ],
    ),
    hide(&["clusters.management.cattle.io"], &["status.serviceAccountToken"]),
    hide(
        &["clusters.management.cattle.io"],
        &[
            "amazonElasticContainerServiceConfig",
            "answers.values",
            "azureKubernetesServiceConfig",
            "genericEngineConfig",
            "googleKubernetesEngineConfig",
            "importedConfig.kubeConfig",
        ],
    )
    .under(&["spec", "status.appliedSpec", "status.failedSpec"]),
    hide(
        &[
            "clusters.management.cattle.io",
            "clustertemplaterevisions.management.cattle.io",
        ],
        &[
            "addons",
            "bastionHost.sshKey",
            "cloudProvider.azureCloudProvider.aadClientCertPassword",
            "cloudProvider.azureCloudProvider.aadClientSecret",
            "cloudProvider.customCloudProvider",
            "cloudProvider.harvesterCloudProvider.cloudConfig",
            "cloudProvider.openstackCloudProvider.global.password",
            "cloudProvider.vsphereCloudProvider.global.password",
            "cloudProvider.vsphereCloudProvider.virtualCenter.*.password",
            "network.aciNetworkProvider.apicUserKey",
            "network.aciNetworkProvider.kafkaClientKey",
            "network.aciNetworkProvider.token",
            "network.weaveNetworkProvider.password",
            "nodes.sshKey",
            "privateRegistries.ecrCredentialPlugin",
            "privateRegistries.password",
            "services.etcd.backupConfig.s3BackupConfig.secretKey",
            "services.etcd.key",
            "services.kubeApi.secretsEncryptionConfig.customConfig",
        ],
    )
    .under(&[
        "spec.rancherKubernetesEngineConfig",
        "spec.clusterConfig.rancherKubernetesEngineConfig",
        "status.appliedSpec.rancherKubernetesEngineConfig",
        "status.failedSpec.rancherKubernetesEngineConfig",
    ]),
    hide(
        &["nodes.management.cattle.io", "nodetemplates.management.cattle.io"],
        &[
            "spec.authKey",
            "spec.customConfig.sshKey",
            "status.nodePlan",
            "status.nodeTemplateSpec.authKey",
            "status.rkeNode.sshKey",
        ],
    ),
    hide(&["nodetemplates.management.cattle.io"], OF_A_NODE_DRIVER).under(&["*"]),
    hide(&["*.rke-machine-config.cattle.io"], OF_A_NODE_DRIVER),
    hide(&["*.rke-machine.cattle.io"], OF_A_NODE_DRIVER).under(&["spec", "spec.template.spec"]),
    hide(
        &["etcdbackups.management.cattle.io"],
        &["spec.backupConfig.s3BackupConfig.secretKey", "status.clusterObject"],
    ),
    hide(
        &[
            "catalogs.management.cattle.io",
            "clustercatalogs.management.cattle.io",
            "projectcatalogs.management.cattle.io",
        ],
        &["spec.password"],
    ),
    hide(&["composeconfigs.management.cattle.io"], &["spec.rancherCompose"]),
    hide(
        &["globaldnsproviders.management.cattle.io"],
        &["spec.*.apiKey", "spec.*.secretKey"],
    ),
    hide(
        &["notifiers.management.cattle.io"],
        &["password", "secret", "serviceKey", "url"],
    )
    .under(&["spec.*"]),
    hide(
        &[
            "multiclusterapps.management.cattle.io",
            "multiclusterapprevisions.management.cattle.io",
        ],
        &["answers.values", "spec.answers.values"],
    ),
    hide(
        &["apps.catalog.cattle.io", "managedcharts.management.cattle.io"],
        &["spec.chart.values", "spec.values"],
    ),
    hide(
        &["*.project.cattle.io"],
        &[
            "accessToken",
            "answers",
            "answersSetString",
            "files",
            "gitCloneToken",
            "refreshToken",
            "valuesYaml",
        ],
    )
    .under(&["spec", "status"]),
    hide(
        &["clusters.provisioning.cattle.io", "*.rke.cattle.io"],
        &[
            "additionalManifest",
            "chartValues",
            "machineGlobalConfig",
            "machinePools.userdata.inlineUserdata",
            "machineSelectorConfig.config",
            "userdata.inlineUserdata",
        ],
    )
    .under(&["spec", "spec.rkeConfig", "spec.template.spec", "status.appliedSpec"]),
    hide(&["etcdsnapshots.rke.cattle.io"], &["snapshotFile.metadata"]),
    hide(&["*.fleet.cattle.io"], &["helm.templateValues", "helm.values"]).under(&[
        "spec",
        "spec.options",
        "spec.stagedOptions",
        "spec.targets",
    ]),
    hide(&["*.fleet.cattle.io"], &["modifiedStatus.patch"]).under(&[
        "status",
        "status.partitions.summary.nonReadyResources",
        "status.summary.nonReadyResources",
    ]),
    hide(
        &["*.fleet.cattle.io"],
        &[
            "content",
            "spec.clientRandom",
            "spec.resources.content",
            "spec.templateValues",
        ],
    ),
    //
    // OpenShift
    //
    hide(&["routes.route.openshift.io"], &["spec.tls.key"]),
    hide(
        &["*.oauth.openshift.io"],
        &[
            "additionalSecrets",
            "authorizeToken",
            "codeChallenge",
            "refreshToken",
            "secret",
        ],
    ),
    hide(
        &["*.build.openshift.io"],
        &["spec.triggeredBy.*.secret", "spec.triggers.*.secret"],
    ),
    hide(
        &["machineconfigs.machineconfiguration.openshift.io"],
        &[
            "passwd.users.passwordHash",
            "storage.files.append",
            "storage.files.contents",
            "storage.luks.keyFile",
            "systemd.units.contents",
            "systemd.units.dropins.contents",
        ],
    )
    .under(&["spec.config"]),
    // A proxy's address can have a password in it.
    hide(
        &["controllerconfigs.machineconfiguration.openshift.io"],
        &[
            "spec.internalRegistryPullSecret",
            "spec.proxy.httpProxy",
            "spec.proxy.httpsProxy",
        ],
    ),
    hide(&["proxies.config.openshift.io"], &["httpProxy", "httpsProxy"]).under(&["spec", "status"]),
    hide(
        &["configs.imageregistry.operator.openshift.io"],
        &["spec.httpSecret", "spec.proxy.http", "spec.proxy.https"],
    ),
    hide(&["templates.template.openshift.io"], OF_A_TEMPLATE),
    hide(&["templateinstances.template.openshift.io"], OF_A_TEMPLATE).under(&["spec.template"]),
];

pub struct Row {
    /// `PLURAL.GROUP`, or `*` and how those end.
    pub resources: &'static [&'static str],
    fields: &'static [&'static str],
    /// Where the fields are.
    parents: &'static [&'static str],
    /// The label without which an object has no credentials there.
    pub label: Option<(&'static str, &'static str)>,
}

const fn hide(resources: &'static [&'static str], fields: &'static [&'static str]) -> Row {
    Row {
        resources,
        fields,
        parents: &[""],
        label: None,
    }
}

impl Row {
    const fn under(self, parents: &'static [&'static str]) -> Self {
        Self { parents, ..self }
    }

    const fn if_labelled(self, key: &'static str, value: &'static str) -> Self {
        Self {
            label: Some((key, value)),
            ..self
        }
    }

    pub fn is_about(&self, resource: &str) -> bool {
        self.resources.iter().any(|pattern| match pattern.strip_prefix('*') {
            Some(end) => resource.ends_with(end),
            None => resource == *pattern,
        })
    }

    pub fn paths(&self) -> impl Iterator<Item = String> {
        let join = |parent: &str, field: &str| format!("{parent}.{field}").trim_start_matches('.').to_owned();
        self.parents
            .iter()
            .flat_map(move |parent| self.fields.iter().map(move |field| join(parent, field)))
    }
}
