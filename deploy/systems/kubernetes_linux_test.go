package systems

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/test/rig"
)

// A kubernetes is a cluster of one node, with the real API server, controllers and
// kube-proxy. No image can be pulled, so the test does the kubelet's work: see [pod].
type kubernetes struct {
	t       *testing.T
	node    *rig.Host
	pods    *rig.LAN
	dir     string // where scripts run, with the checkout's deploy in it
	volumes string // a directory for each claim
}

const (
	podNetwork = "10.244.0.0/24"
	kubeconfig = `{"apiVersion": "v1", "kind": "Config", "current-context": "test",
		"contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
		"clusters": [{"name": "test", "cluster": {"server": "https://127.0.0.1:6443", "insecure-skip-tls-verify": true}}],
		"users": [{"name": "test", "user": {"token": "test"}}]}`
)

func startKubernetes(t *testing.T, node *rig.Host) *kubernetes {
	k := &kubernetes{t: t, node: node, pods: node.Bridge("cni0", "10.244.0.1/24", "fd00::1/64"), dir: t.TempDir(), volumes: t.TempDir()}
	node.Sysctl("ipv4/ip_forward", "1")
	deploy, err := filepath.Abs("..")
	must(t, err)
	must(t, os.Symlink(deploy, filepath.Join(k.dir, "deploy")))
	must(t, os.WriteFile(filepath.Join(k.dir, "kubeconfig"), []byte(kubeconfig), 0o600))
	k.sh("openssl genrsa -out accounts.key 2048; echo test,test,test,system:masters >tokens")

	k.script("exec etcd --data-dir etcd").Start().WaitPort("127.0.0.1:2379")
	k.script(`exec kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certs --token-auth-file tokens \
		--service-account-issuer test --service-account-key-file accounts.key --service-account-signing-key-file accounts.key \
		--service-cluster-ip-range 10.96.0.0/24 --disable-admission-plugins ServiceAccount`).Start().WaitPort("127.0.0.1:6443")
	k.await("kubectl get --raw /readyz && kubectl label namespace default pod-security.kubernetes.io/enforce=restricted")
	k.sh(fmt.Sprintf(`echo '{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node"},
		"status": {"addresses": [{"type": "InternalIP", "address": "%v"}]}}' | kubectl create -f -`, node.V4))
	k.script(`exec kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 \
		--controllers statefulset-controller,endpointslice-controller`).Start()
	// The zeroes keep it from settings that reach beyond the node's network namespace.
	k.script(`exec kube-proxy --kubeconfig kubeconfig --hostname-override node --proxy-mode nftables --conntrack-max-per-core 0 \
		--oom-score-adj 0 --cluster-cidr ` + podNetwork).Start()
	return k
}

// script describes a run of shell commands on the node.
func (k *kubernetes) script(text string) *rig.Cmd {
	cmd := rig.Command(k.t, "sh", "-ec", `cd "$0"; `+text, k.dir).On(k.node)
	cmd.Env = []string{"HOME=" + k.dir, "KUBECONFIG=" + filepath.Join(k.dir, "kubeconfig"), "NO_PROXY=*", "no_proxy=*"}
	return cmd
}

func (k *kubernetes) sh(text string) string {
	k.t.Helper()
	return k.script(text).Output()
}

func (k *kubernetes) await(text string) {
	k.t.Helper()
	rig.Eventually(k.t, text, func() bool { return k.script(text).Run().Status == 0 })
}

// object waits for an object such as "pod/NAME", and returns it.
func object[T any](k *kubernetes, name string) (found T) {
	k.t.Helper()
	k.await("kubectl get -o json " + name + " >object")
	must(k.t, json.Unmarshal([]byte(read(k.t, filepath.Join(k.dir, "object"))), &found))
	return found
}

// secret returns the keys of a Secret, or none if it is missing.
func (k *kubernetes) secret(name string) map[string][]byte {
	var secret struct{ Data map[string][]byte }
	if text := k.sh("kubectl get -o json --ignore-not-found secret/" + name); strings.HasPrefix(text, "{") {
		must(k.t, json.Unmarshal([]byte(text), &secret))
	}
	return secret.Data
}
