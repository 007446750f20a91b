package systems

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/holdfast/holdfast/internal/test/rig"
)

// A pod runs what the API server says, as a kubelet would: in a network namespace of its
// own, as the given user, on a read-only root that has only the binary and the volumes.
type pod struct {
	Metadata struct{ Name string }
	Spec     struct {
		SecurityContext            struct{ RunAsUser, RunAsGroup, FSGroup int }
		InitContainers, Containers []container
		Volumes                    []volume
	}

	k      *kubernetes
	host   *rig.Host
	dirs   map[string]string // by volume
	daemon *rig.Daemon
}

type container struct {
	Image string
	Args  []string
	Env   []struct {
		Name      string
		ValueFrom struct{ SecretKeyRef struct{ Name, Key string } }
	}
	EnvFrom []struct{ SecretRef struct{ Name string } }
	Ports   []struct {
		Name          string
		ContainerPort int
	}
	VolumeMounts []struct {
		Name, MountPath, SubPath string
		ReadOnly                 bool
	}
	SecurityContext                             struct{ ReadOnlyRootFilesystem bool }
	StartupProbe, LivenessProbe, ReadinessProbe probe
}

type probe struct {
	HTTPGet struct{ Scheme, Port, Path string }
}

type volume struct {
	Name                  string
	PersistentVolumeClaim struct{ ClaimName string }
	ConfigMap             struct{ Name string }
	Secret                struct {
		SecretName  string
		DefaultMode fs.FileMode
	}
}

// run waits for the controller to make a pod, starts it, and reports it ready once its probes pass.
func (k *kubernetes) run(name string) *pod {
	p := object[*pod](k, "pod/"+name)
	p.k, p.host, p.dirs = k, k.pods.Host(), map[string]string{}
	p.host.SetHosts("198.51.100.3 agents.example.com")
	k.sh(fmt.Sprintf(`echo '{"apiVersion": "v1", "kind": "Binding", "metadata": {"name": %q}, "target": {"name": "node"}}' | kubectl create -f -`, name))
	for _, v := range p.Spec.Volumes {
		p.dirs[v.Name] = p.provide(v)
	}
	for _, c := range p.Spec.InitContainers {
		p.command(c, c.Args...).Output()
	}
	c := p.Spec.Containers[0]
	p.daemon = p.command(c, c.Args...).Start()
	for _, probe := range []probe{c.StartupProbe, c.LivenessProbe, c.ReadinessProbe} {
		for _, port := range c.Ports {
			if get := probe.HTTPGet; port.Name == get.Port {
				p.daemon.WaitPort(p.host.Addr(uint16(port.ContainerPort)))
				k.await(fmt.Sprintf("curl -fsk %s://%v:%d%s", get.Scheme, p.host.V4, port.ContainerPort, get.Path))
			}
		}
	}
	k.sh(fmt.Sprintf(`kubectl patch pod %s --subresource status --patch '{"status": {"phase": "Running",
		"podIP": "%[2]v", "podIPs": [{"ip": "%[2]v"}], "conditions": [{"type": "Ready", "status": "True"}]}}'`, name, p.host.V4))
	return p
}

// provide returns a volume's directory, which belongs to root and the pod's group.
func (p *pod) provide(v volume) string {
	k, dir, group := p.k, p.k.t.TempDir(), p.Spec.SecurityContext.FSGroup
	write := func(name string, data []byte, mode fs.FileMode) {
		must(k.t, os.WriteFile(filepath.Join(dir, name), data, mode))
		must(k.t, os.Chown(filepath.Join(dir, name), 0, group))
	}
	switch {
	case v.PersistentVolumeClaim.ClaimName != "":
		dir = filepath.Join(k.volumes, object[struct{ Metadata struct{ UID string } }](k, "pvc/"+v.PersistentVolumeClaim.ClaimName).Metadata.UID)
		must(k.t, os.MkdirAll(filepath.Join(dir, "lost+found"), 0o700))
	case v.ConfigMap.Name != "":
		for name, text := range object[struct{ Data map[string]string }](k, "configmap/"+v.ConfigMap.Name).Data {
			write(name, []byte(text), 0o644)
		}
	case v.Secret.SecretName != "":
		for name, data := range k.secret(v.Secret.SecretName) {
			write(name, data, v.Secret.DefaultMode)
		}
	}
	must(k.t, os.Chown(dir, 0, group))
	must(k.t, os.Chmod(dir, fs.ModeSetgid|0o775))
	return dir
}

// command describes a run of a container's entry point. Its mounts end with it.
func (p *pod) command(c container, args ...string) *rig.Cmd {
	t, root, user := p.k.t, p.k.t.TempDir(), p.Spec.SecurityContext
	if user.RunAsUser == 0 || !c.SecurityContext.ReadOnlyRootFilesystem {
		t.Fatalf("%s runs as root, or can write to its image", p.Metadata.Name)
	}
	binary, _, _ := strings.Cut(path.Base(c.Image), ":")
	script := []string{fmt.Sprintf(`cd %s; chmod 755 .; mount --bind . .; cd "$PWD"
		attach() { if [ -d $2 ]; then mkdir -p .$3; elif [ ! -e .$3 ]; then install -D /dev/null .$3; fi; mount --bind -o $1 $2 .$3; }
		attach ro %s /usr/bin/%s; attach rw /proc /proc; attach rw /dev/null /dev/null`, root, rig.Binary(t, binary), binary)}
	for _, m := range c.VolumeMounts {
		script = append(script, fmt.Sprintln("attach", map[bool]string{true: "ro", false: "rw"}[m.ReadOnly], filepath.Join(p.dirs[m.Name], m.SubPath), m.MountPath))
	}
	script = append(script, `chmod a+r /etc/hosts; attach ro /etc/hosts /etc/hosts; mount -o remount,bind,ro .; exec env -i "$@"`)

	words := []string{"-ec", strings.Join(script, "\n"), "sh", "HOLDFAST_DIR=/data"}
	for _, from := range c.EnvFrom {
		for name, value := range p.k.secret(from.SecretRef.Name) {
			words = append(words, name+"="+string(value))
		}
	}
	for _, v := range c.Env {
		if value, ok := p.k.secret(v.ValueFrom.SecretKeyRef.Name)[v.ValueFrom.SecretKeyRef.Key]; ok {
			words = append(words, v.Name+"="+string(value))
		}
	}
	words = append(words, "/usr/sbin/chroot", fmt.Sprintf("--userspec=%d:%d", user.RunAsUser, user.RunAsGroup), fmt.Sprint("--groups=", user.FSGroup), root, "/usr/bin/"+binary)
	return rig.Command(t, "sh", append(words, args...)...).On(p.host)
}

// exec is like kubectl exec.
func (p *pod) exec(args ...string) *rig.Cmd { return p.command(p.Spec.Containers[0], args...) }

// reschedule ends the pod as the loss of its node would, and returns the one that the controller makes next.
func (p *pod) reschedule() *pod {
	p.daemon.Kill()
	p.k.sh("kubectl delete pod --force " + p.Metadata.Name)
	return p.k.run(p.Metadata.Name)
}
