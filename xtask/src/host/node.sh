#!/bin/sh
# Makes the machine a node whose Pods have only IPv6, with the image registry.example/seedlet:test.
# Takes the kubelet's port. The current folder has kubelet, kubelet.yaml, seedlet.tar and pause.tar.
set -eu
chmod +x kubelet

mkdir -p /etc/cni/net.d
cat >/etc/cni/net.d/pods.conflist <<'END'
{
  "cniVersion": "1.0.0", "name": "pods",
  "plugins": [{"type": "bridge", "isGateway": true, "ipam": {"type": "host-local", "subnet": "fd00:10::/64"}}]
}
END
cat >/etc/containerd/config.toml <<'END'
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "registry.example/pause:test"
cni = { bin_dir = "/usr/lib/cni", conf_dir = "/etc/cni/net.d" }
END
systemctl start containerd
ctr --namespace k8s.io images import pause.tar
ctr --namespace k8s.io images import seedlet.tar

# The test bed's certificate is for api.test.
systemd-run --unit dns dnsmasq --keep-in-foreground --no-resolv --local=/test/local/ --host-record=api.test,fd00:10::1

cat >kubelet-config.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: 127.0.0.1
port: $1
# The test bed's API server has no certificate to show a kubelet.
authentication: { anonymous: { enabled: true }, webhook: { enabled: false } }
authorization: { mode: AlwaysAllow }
clusterDNS: ["fd00:10::1"]
makeIPTablesUtilChains: false
END
# With an external cloud provider, the kubelet keeps the address that its Node has.
systemd-run --unit kubelet --same-dir ./kubelet --config kubelet-config.yaml --kubeconfig kubelet.yaml \
    --cloud-provider external
