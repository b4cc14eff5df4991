#!/bin/sh
# Boots a node, as the first process of its namespaces, in the cluster's folder. It ends when its kubelet does.
# Takes NAME, ADDRESS, GATEWAY, PODS and REGISTRY from the environment.
set -eu
cluster=$PWD node=$PWD/$NAME logs=$PWD/logs/$NAME

# Enter a cgroup of our own in each hierarchy, and start again with those as the roots.
if [ $# = 0 ]; then
    mkdir "$node" "$logs"
    while IFS=: read -r controllers group; do
        mkdir "$group/$NAME"
        case ,$controllers, in
        ,,) sed 's/[^ ]\+/+&/g' "$group/cgroup.controllers" >"$group/cgroup.subtree_control" ;;
        *,cpuset,*)
            for file in cpuset.cpus cpuset.mems; do
                cat "$group/../$file" >"$group/$file"
                cat "$group/$file" >"$group/$NAME/$file"
            done
            ;;
        esac
        echo $$ >"$group/$NAME/cgroup.procs"
    done <cgroups
    exec unshare --cgroup sh "$0" entered
fi

# The kubelet and runc see the node's cgroups alone, and cannot write to the rest of /sys.
umount --recursive /sys
mount -t sysfs -o ro sysfs /sys
cd /sys/fs
if grep -q '^:' "$cluster/cgroups"; then
    mount -t cgroup2 cgroup2 cgroup
    # Only a group without processes can pass its controllers on.
    mkdir cgroup/init
    echo $$ >cgroup/init/cgroup.procs
    sed 's/[^ ]\+/+&/g' cgroup/cgroup.controllers >cgroup/cgroup.subtree_control
else
    mount -t tmpfs tmpfs cgroup
    while IFS=: read -r controllers _; do
        folder=${controllers#name=}
        [ "$folder" = "$controllers" ] || controllers=none,$controllers
        mkdir "cgroup/$folder"
        mount -t cgroup -o "$controllers" cgroup "cgroup/$folder"
        # A hierarchy such as cpu,cpuacct also goes by each of its names.
        for alias in $(echo "$folder" | tr , ' '); do [ -e "cgroup/$alias" ] || ln -s "$folder" "cgroup/$alias"; done
    done <"$cluster/cgroups"
fi
cd "$node"

# A kubelet would set these for the whole machine. It finds them set, in read-only stand-ins.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp sysctl.XXXX)
    echo "${setting#*=}" >"$file"
    mount --bind -o ro "$file" "/proc/sys/${setting%=*}"
done

# The kubelet, containerd and the network plugins have these paths built in.
mkdir lib networks
mount -t tmpfs tmpfs /run
mount --bind lib /var/lib
mount --bind "$logs" /var/log
mount --make-rshared /

echo "$NAME" >/proc/sys/kernel/hostname
echo 1 >/proc/sys/net/ipv4/ip_forward
ip link set lo up
until ip link set uplink up 2>/dev/null; do sleep 0.1; done
ip address add "$ADDRESS/24" dev uplink
ip route add default via "$GATEWAY"

cat >networks/pods.conflist <<JSON
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{
  "type": "bridge", "isDefaultGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "ranges": [[{"subnet": "$PODS"}]]}
}]}
JSON
cat >containerd.toml <<TOML
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$REGISTRY/pause:1"
# Root may lack the capability to lower a score.
restrict_oom_score_adj = true
disable_apparmor = true
cni = {bin_dir = "$cluster/bin/cni", conf_dir = "$node/networks"}
TOML
cat >kubelet.yaml <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: $cluster/ca.crt}}
tlsCertFile: $node.crt
tlsPrivateKeyFile: $node.key
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
enforceNodeAllocatable: []
evictionHard: {memory.available: 0%, nodefs.available: 0%, nodefs.inodesFree: 0%, imagefs.available: 0%}
imageGCHighThresholdPercent: 100
protectKernelDefaults: true
oomScoreAdj: 0
maxOpenFiles: $(ulimit -Hn)
resolvConf: ""
volumePluginDir: $node/flex
nodeStatusUpdateFrequency: 2s
YAML
cat >kube-proxy.yaml <<YAML
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
clientConnection: {kubeconfig: $cluster/admin.kubeconfig}
clusterCIDR: 10.244.0.0/16
oomScoreAdj: 0
# It would resize the whole machine's table.
conntrack: {maxPerCore: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s}
YAML

docker-registry serve "$cluster/registry.yaml" >"$logs/registry.log" 2>&1 &
kube-proxy --config kube-proxy.yaml >"$logs/kube-proxy.log" 2>&1 &
containerd --config containerd.toml >"$logs/containerd.log" 2>&1 &
until [ -S /run/containerd/containerd.sock ]; do
    kill -0 $! || { cat "$logs/containerd.log" && exit 1; }
    sleep 0.1
done
kubelet --config kubelet.yaml --kubeconfig "$node.kubeconfig" --node-ip "$ADDRESS"
