#!/bin/bash
# Runs a command beside a real one-node Kubernetes cluster, and then removes the cluster:
#
#   node.sh COMMAND...
#
# All of it lives in net, mount, PID, IPC, UTS and cgroup namespaces of its own, and nothing is attached to the
# machine's network. The command runs on 10.99.0.2, outside the cluster, from where it can reach the node (10.99.0.1)
# and load balancer addresses (10.99.1.0/24). kubectl, helm and ctr are set up for it, and `nsenter -t 1 -n` puts a
# program on the node. The exit code is the command's, or 77 if this machine cannot run a node.
set -euo pipefail
self=$(readlink -f "$0") node_ip=10.99.0.1
export PATH=$PATH:/usr/sbin:/sbin

refuse() {
	echo "cannot run a node here: $*"
	exit 77
}

# needs WHAT COMMAND...: a step that a kernel may refuse.
needs() {
	local what=$1 output
	shift
	output=$("$@" 2>&1) || refuse "the kernel refuses $what: $output"
}

await() {
	local deadline=$((SECONDS + 180))
	until "$@" >/dev/null 2>&1; do
		((SECONDS < deadline)) || { echo "timed out: $*" >&2 && return 1; }
		sleep 0.5
	done
}

# Each is a child of the caller's own cgroup, so that the caller's limits still bind.
make_cgroups() {
	local controllers path dir
	while IFS=: read -r _ controllers path; do
		[[ $controllers ]] || continue
		dir=/sys/fs/cgroup/${controllers#name=}${path%/}/${NODE_STATE##*/}
		echo "$dir" >>"$NODE_STATE/cgroups"
		needs "a cgroup" mkdir "$dir"
		if [[ $controllers == cpuset ]]; then
			cat "$dir/../cpuset.cpus" >"$dir/cpuset.cpus"
			cat "$dir/../cpuset.mems" >"$dir/cpuset.mems"
		fi
	done </proc/self/cgroup
}

remove_cgroup() { [[ ! -d $1 ]] || find "$1" -depth -type d -exec rmdir {} +; }

# Ending the node's PID 1 ends all its processes, and its mounts and networks go with them.
clean_up() {
	local code=$? dir
	trap '' INT TERM PIPE
	if [[ $(jobs -pr) ]]; then kill -KILL "$!" || true; fi
	while read -r dir; do await remove_cgroup "$dir" || code=1; done <"$NODE_STATE/cgroups"
	rm -rf --one-file-system "$NODE_STATE"
	exit "$code"
}

isolate_files() {
	local controllers setting file dir
	needs "a host name" hostname node1
	# Mounted anew, the cgroups show only our subtree.
	needs "to mount sysfs" mount -t sysfs -o ro sysfs /sys
	mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
	while IFS=: read -r _ controllers _; do
		[[ $controllers ]] || continue
		dir=/sys/fs/cgroup/${controllers#name=}
		mkdir "$dir"
		needs "to mount a cgroup" mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "$dir"
	done </proc/self/cgroup
	# /proc/sys becomes read-only, but for net, which belongs to our network namespace.
	needs "to cover /proc/sys" mount --bind /proc/sys /proc/sys
	mount --bind /proc/sys/net /proc/sys/net
	mount -o remount,bind,ro /proc/sys
	# The kubelet insists on these global settings. It is shown plain files, and the kernel's stay as they are.
	for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
		kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
		file=$(mktemp -p "$NODE_STATE")
		echo "${setting#*=}" >"$file"
		mount --bind "$file" "/proc/sys/${setting%=*}"
	done
	needs "a kernel log" mount --bind /dev/null /dev/kmsg
	mount -t tmpfs tmpfs /run
	for dir in /var/lib /var/log; do
		mkdir -p "$NODE_STATE$dir"
		mount --bind "$NODE_STATE$dir" $dir
	done
	printf '127.0.0.1 localhost\n%s node1\n' $node_ip >hosts
	: >resolv.conf
	for file in hosts resolv.conf; do mount --bind $file /etc/$file; done
	mkdir -p overlay/{lower,upper,work,merged}
	needs "an overlay in $NODE_STATE" mount -t overlay -o lowerdir=overlay/lower,upperdir=overlay/upper,workdir=overlay/work overlay overlay/merged
	# unshare made every mount private, so these peer groups are new and reach nothing outside.
	mount --make-rshared /
}

make_network() {
	needs "to set up a network" ip link set lo up
	needs "a named network namespace" ip netns add outside
	needs "a veth pair" ip link add eth0 type veth peer name eth0 netns outside
	ip address add $node_ip/24 dev eth0
	ip link set eth0 up
	ip -n outside address add 10.99.0.2/24 dev eth0
	ip -n outside link set eth0 up
	ip -n outside link set lo up
	ip -n outside route add 10.99.1.0/24 via $node_ip
	ip route add 10.96.0.0/16 dev eth0 # Service addresses need a route, and there is no default one.
	needs "a bridge" ip link add cni0 type bridge
	needs "to filter a bridge" sysctl -qw net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1
	iptables -t nat -N TRIAL 2>/dev/null || refuse "the kernel refuses the nat table of iptables"
	needs "kube-proxy's rules" iptables -t nat -A TRIAL -m comment --comment trial -m statistic --mode random --probability 0.5 -j MARK --or-mark 1
}

configure() {
	local token
	openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=node1 -keyout api.key -out api.crt \
		-addext "subjectAltName=IP:$node_ip,IP:10.96.0.1,IP:127.0.0.1,DNS:kubernetes.default.svc" 2>/dev/null
	token=$(openssl rand -hex 16)
	echo "$token,admin,admin,system:masters" >tokens.csv
	(umask 077 && cat >kubeconfig) <<-END
		{"apiVersion": "v1", "kind": "Config", "current-context": "node",
		"contexts": [{"name": "node", "context": {"cluster": "node", "user": "admin"}}],
		"clusters": [{"name": "node", "cluster": {"server": "https://$node_ip:6443", "certificate-authority": "$PWD/api.crt"}}],
		"users": [{"name": "admin", "user": {"token": "$token"}}]}
	END
	cat >containerd.toml <<-END
		version = 2
		[plugins."io.containerd.internal.v1.opt"]
		path = "$PWD/opt" # or it makes /opt/containerd on the machine
		[plugins."io.containerd.grpc.v1.cri"]
		sandbox_image = "registry.example.com/pause:1"
		restrict_oom_score_adj = true # Lowering it needs CAP_SYS_RESOURCE, which a container lacks.
		disable_apparmor = true
		disable_hugetlb_controller = true
		[plugins."io.containerd.grpc.v1.cri".cni]
		bin_dir = "/usr/lib/cni"
		conf_dir = "$PWD/cni"
	END
	mkdir cni
	cat >cni/10.conflist <<-END
		{"cniVersion": "1.0.0", "name": "pods", "plugins": [
		{"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true, "ipam": {"type": "host-local", "subnet": "10.244.0.0/24"}},
		{"type": "portmap", "capabilities": {"portMappings": true}}]}
	END
	# A bridge otherwise takes the lowest address among its ports, and pods lose their gateway when that one leaves.
	ip link set cni0 address 02:00:00:00:00:01
	cat >kubelet.yaml <<-END
		apiVersion: kubelet.config.k8s.io/v1beta1
		kind: KubeletConfiguration
		authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
		authorization: {mode: AlwaysAllow}
		containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
		cgroupDriver: cgroupfs
		failCgroupV1: false
		failSwapOn: false
		protectKernelDefaults: true # It fails rather than write a sysctl.
		oomScoreAdj: 0
		volumePluginDir: $PWD/plugins # or it makes /usr/libexec/kubernetes on the machine
		clusterDNS: [$node_ip]
		clusterDomain: cluster.local
		resolvConf: ""
		syncFrequency: 5s # how soon a ConfigMap or Secret reaches a pod
		evictionHard: {memory.available: "0%", nodefs.available: "0%", imagefs.available: "0%"}
		imageGCHighThresholdPercent: 100 # A collected image could not be pulled again.
	END
	cat >Corefile <<-END
		cluster.local:53 {
		bind $node_ip
		kubernetes cluster.local {
		kubeconfig $PWD/kubeconfig node
		}
		}
	END
}

start() { "$@" >"logs/$1" 2>&1 & }

start_cluster() {
	mkdir logs
	start etcd --data-dir /run/etcd --unsafe-no-fsync
	start containerd --config containerd.toml
	# The two features need a newer etcd than distributions ship.
	start kube-apiserver --etcd-servers http://localhost:2379 --advertise-address $node_ip --service-cluster-ip-range 10.96.0.0/16 \
		--tls-cert-file api.crt --tls-private-key-file api.key --token-auth-file tokens.csv --authorization-mode RBAC \
		--service-account-issuer https://kubernetes.default.svc --service-account-key-file api.key \
		--service-account-signing-key-file api.key --kubelet-preferred-address-types InternalIP \
		--feature-gates WatchList=false,SizeBasedListCostEstimate=false
	await kubectl get --raw /readyz
	start kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 --root-ca-file api.crt \
		--service-account-private-key-file api.key --flex-volume-plugin-dir "$PWD/plugins" --node-monitor-grace-period 10m
	start kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0
	start kubelet --config kubelet.yaml --kubeconfig kubeconfig --node-ip $node_ip
	# The size of the conntrack table is global, so kube-proxy must leave it alone.
	start kube-proxy --kubeconfig kubeconfig --proxy-mode iptables --cluster-cidr 10.244.0.0/24 --oom-score-adj 0 --conntrack-max-per-core 0
	start coredns -conf Corefile
	await kubectl wait --for=condition=Ready node/node1 --timeout=5s
	await kubectl get serviceaccount default
}

show_logs() { (($? == 0 || $? == 77)) || tail -n 8 "$NODE_STATE"/logs/* | cut -c-300; }

case ${NODE_STAGE:-} in
"")
	((EUID == 0)) || refuse "it needs root"
	grep -q '^[1-9][0-9]*:.*memory' /proc/self/cgroup || refuse "it needs cgroup v1"
	needs "new namespaces" unshare --net --mount --pid --ipc --uts --cgroup --fork --mount-proc true
	NODE_STATE=$(mktemp -d -t meshgate-node.XXXXXX)
	export NODE_STATE
	: >"$NODE_STATE/cgroups"
	trap clean_up EXIT
	trap 'exit 1' INT TERM
	make_cgroups
	NODE_STAGE=enter setpriv --pdeathsig KILL "$self" "$@" &
	wait $!
	;;
enter)
	while read -r dir; do echo $$ >"$dir/cgroup.procs" || refuse "the kernel refuses to move a process to $dir"; done <"$NODE_STATE/cgroups"
	NODE_STAGE=init exec unshare --net --mount --pid --ipc --uts --cgroup --fork --kill-child --mount-proc --propagation private "$self" "$@"
	;;
init)
	unset NODE_STAGE {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY
	export KUBECONFIG=$NODE_STATE/kubeconfig KUBECACHEDIR=$NODE_STATE/kubectl CONTAINERD_NAMESPACE=k8s.io
	export HELM_CACHE_HOME=$NODE_STATE/helm HELM_CONFIG_HOME=$NODE_STATE/helm HELM_DATA_HOME=$NODE_STATE/helm
	mkdir "$NODE_STATE/tmp"
	cd "$NODE_STATE"
	isolate_files
	make_network
	configure
	trap show_logs EXIT
	start_cluster
	cd "$OLDPWD"
	TMPDIR=$NODE_STATE/tmp nsenter --net=/run/netns/outside "$@"
	;;
esac
