//! The resources that are known by name where there is no cluster to ask.

use k8s_openapi::api::{
    apps::v1 as apps, autoscaling::v2 as autoscaling, batch::v1 as batch, coordination::v1 as coordination,
    core::v1 as core, discovery::v1 as discovery, events::v1 as events, networking::v1 as networking,
    policy::v1 as policy, rbac::v1 as rbac, storage::v1 as storage,
};
use kube::core::{ApiResource, NamespaceResourceScope};
use seedlet::client_map::discovery::Resource;

pub fn find(name: &str) -> Option<Resource> {
    all().into_iter().find(|resource| resource.answers_to(name))
}

pub fn secrets() -> Resource {
    describe::<core::Secret>("")
}

/// Of two with one name, kubectl takes the earlier.
fn all() -> Vec<Resource> {
    vec![
        describe::<core::ConfigMap>("cm"),
        describe::<core::Endpoints>("ep"),
        describe::<core::Event>("ev"),
        describe::<core::LimitRange>("limits"),
        describe::<core::Namespace>("ns"),
        describe::<core::Node>("no"),
        describe::<core::PersistentVolumeClaim>("pvc"),
        describe::<core::PersistentVolume>("pv"),
        describe::<core::Pod>("po"),
        describe::<core::ReplicationController>("rc"),
        describe::<core::ResourceQuota>("quota"),
        secrets(),
        describe::<core::ServiceAccount>("sa"),
        describe::<core::Service>("svc"),
        describe::<apps::DaemonSet>("ds"),
        describe::<apps::Deployment>("deploy"),
        describe::<apps::ReplicaSet>("rs"),
        describe::<apps::StatefulSet>("sts"),
        describe::<autoscaling::HorizontalPodAutoscaler>("hpa"),
        describe::<batch::CronJob>("cj"),
        describe::<batch::Job>(""),
        describe::<coordination::Lease>(""),
        describe::<discovery::EndpointSlice>(""),
        describe::<events::Event>("ev"),
        describe::<networking::Ingress>("ing"),
        describe::<networking::IngressClass>(""),
        describe::<networking::NetworkPolicy>("netpol"),
        describe::<policy::PodDisruptionBudget>("pdb"),
        describe::<rbac::ClusterRole>(""),
        describe::<rbac::ClusterRoleBinding>(""),
        describe::<rbac::Role>(""),
        describe::<rbac::RoleBinding>(""),
        describe::<storage::StorageClass>("sc"),
    ]
}

fn describe<K: kube::Resource<DynamicType = (), Scope: 'static>>(short_names: &str) -> Resource {
    let is_namespaced = std::any::TypeId::of::<K::Scope>() == std::any::TypeId::of::<NamespaceResourceScope>();
    let mut resource = Resource::new(&ApiResource::erase::<K>(&()), is_namespaced);
    resource.short_names = short_names.split_whitespace().map(String::from).collect();
    resource
}
