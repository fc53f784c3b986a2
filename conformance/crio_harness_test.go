package conformance

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"cni-ledger/conformance/node"
)

const (
	crioDir    = node.Scratch + "/crio"
	crioLog    = crioDir + "/log"
	crioSocket = "/run/crio/crio.sock"
	// CRI-O maps host ports itself and tells no plugin, so its pods here have none.
	crioConfig = `[crio]
root = '/var/lib/containers/storage'
runroot = '/run/containers/storage'
storage_driver = 'vfs'
storage_option = []
log_dir = '` + crioDir + `/pods'
[crio.runtime]
cgroup_manager = 'cgroupfs'
default_runtime = 'runc'
pinns_path = %q
decryption_keys_path = '` + crioDir + `/keys'
hooks_dir = []
cdi_spec_dirs = []
apparmor_profile = 'unconfined'
irqbalance_config_restore_file = 'disable'
disable_hostport_mapping = true
[crio.runtime.runtimes.runc]
monitor_cgroup = 'pod'
[crio.image]
pause_image = '%s/pause:test'
signature_policy = '` + crioDir + `/policy.json'
signature_policy_dir = '` + crioDir + `/policies'
namespaced_auth_dir = '` + crioDir + `/auth'
big_files_temporary_dir = '` + crioDir + `'
[crio.network]
network_dir = '` + node.ConfDir + `'
plugin_dirs = %s
[crio.nri]
enable_nri = false
`
)

func needCRIO(t *testing.T) {
	if os.Getenv("CRIO_DIR") == "" {
		node.Skip(t, "set CRIO_DIR to a directory with builds of crio and pinns to run it")
	}
	node.NeedRoot(t)
}

// A crio is the real daemon, driven over CRI as the kubelet drives it.
type crio struct {
	n      *Node
	daemon *node.Process
	cri.RuntimeServiceClient
}

func startCRIO(n *Node) *crio {
	_, err := exec.LookPath("conmon")
	n.NoError(err, "CRI-O needs the package conmon")
	confineCRIO(n)
	registry := servePauseImage(n)
	n.Write(crioDir+"/crio.conf", fmt.Sprintf(crioConfig, n.Tool("CRIO_DIR")+"/pinns", registry, encode(n.CNIPath)))
	n.Write(crioDir+"/registries.conf", fmt.Sprintf("[[registry]]\nlocation = %q\ninsecure = true\n", registry))
	n.Write(crioDir+"/policy.json", `{"default":[{"type":"insecureAcceptAnything"}]}`)
	n.T.Cleanup(func() {
		if log, _ := os.ReadFile(crioLog); n.T.Failed() {
			n.T.Logf("the end of CRI-O's log:\n%s", log[max(0, len(log)-5000):])
		}
	})
	c := &crio{n: n}
	c.start()
	return c
}

// confineCRIO keeps the daemon from the machine's files, sysctls and cgroups.
func confineCRIO(n *Node) {
	// Those under net belong to the node's network namespace, and plugins set them.
	n.Sh("mount --bind /proc/sys /proc/sys")
	n.Sh("mount --bind /proc/sys/net /proc/sys/net")
	for _, mount := range []string{"/", "/sys", "/proc/sys"} {
		n.NoError(unix.MountSetattr(unix.AT_FDCWD, mount, 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}), mount)
	}

	// CRI-O starts no pod without making a cgroup. A new and empty one covers all the machine's hierarchies.
	unified := n.Sh("findmnt --first-only --noheadings --types cgroup2 --output TARGET")
	own := regexp.MustCompile(`(?m)^0::(.*)`).FindStringSubmatch(n.Read("/proc/self/cgroup"))[1]
	root := filepath.Join(unified, own, cgroupParent)
	n.NoError(os.Mkdir(root, 0o755))
	n.T.Cleanup(func() { node.RemoveCgroup(root) })
	n.NoError(unix.Mount(root, "/sys/fs/cgroup", "", unix.MS_BIND, ""))
	n.T.Cleanup(func() {
		n.KillAll()
		n.NoError(unix.Unmount("/sys/fs/cgroup", unix.MNT_DETACH))
	})
}

// servePauseImage returns the address of a registry on the node's loopback.
// CRI-O cannot import an image, and wants one even though it runs no pause process.
func servePauseImage(n *Node) string {
	const mediaType = "application/vnd.oci.image."
	config := fmt.Sprintf(`{"architecture":%q,"os":"linux","rootfs":{"type":"layers"}}`, runtime.GOARCH)
	digest := fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(config)))
	manifest := encode(keys{
		"schemaVersion": 2,
		"config":        keys{"mediaType": mediaType + "config.v1+json", "digest": digest, "size": len(config)},
		"layers":        []keys{},
	})
	files := map[string]string{"/v2/": "{}", "/v2/pause/manifests/test": manifest, "/v2/pause/blobs/" + digest: config}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		content, found := files[r.URL.Path]
		if !found {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Content-Type", mediaType+"manifest.v1+json")
		_, _ = io.WriteString(w, content)
	}))
	n.T.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// start returns when the network is ready, which is after CRI-O's one GC.
func (c *crio) start() {
	log, err := os.OpenFile(crioLog, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	c.n.NoError(err)
	defer log.Close()
	cmd := exec.Command(c.n.Tool("CRIO_DIR")+"/crio",
		"--config", crioDir+"/crio.conf", "--config-dir", "",
		"--registries-conf", crioDir+"/registries.conf", "--registries-conf-dir", crioDir+"/registries.conf.d")
	// The machine's CONTAINER_* variables would override the config.
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + crioDir}
	cmd.Stdout, cmd.Stderr = log, log
	c.daemon = c.n.Start(cmd)
	c.n.Await("CRI-O is ready", func() bool {
		c.n.True(node.Running(cmd.Process.Pid), "CRI-O has ended")
		connection, err := grpc.NewClient("unix://"+crioSocket, grpc.WithTransportCredentials(insecure.NewCredentials()))
		c.n.NoError(err)
		c.RuntimeServiceClient = cri.NewRuntimeServiceClient(connection)
		ready := c.ready()
		if !ready {
			_ = connection.Close()
		}
		return ready
	})
}

func (c *crio) ready() bool {
	status, err := c.Status(context.Background(), &cri.StatusRequest{})
	for _, condition := range status.GetStatus().GetConditions() {
		if !condition.Status {
			return false
		}
	}
	return err == nil
}

// loads counts how often CRI-O has read the network. Only its log tells.
func (c *crio) loads() int {
	return strings.Count(c.n.Read(crioLog), "default CNI network name to pods")
}

// sandbox starts a pod and returns its ID.
func (c *crio) sandbox(ctx context.Context, name string) (string, error) {
	config := sandboxConfig(name, 0)
	// As the kubelet asks by default. Such a pod has no pause process.
	config.Linux.SecurityContext = &cri.LinuxSandboxSecurityContext{
		NamespaceOptions: &cri.NamespaceOption{Pid: cri.NamespaceMode_CONTAINER},
	}
	sandbox, err := c.RunPodSandbox(ctx, &cri.RunPodSandboxRequest{Config: config})
	return sandbox.GetPodSandboxId(), err
}

// run starts a pod that must start, and returns it as bridge saw it.
func (c *crio) run(name string) Pod {
	id, err := c.sandbox(context.Background(), name)
	c.n.NoError(err)
	adds := only(c.n.TakeCalls(), "bridge", "ADD")
	c.n.Len(adds, 1)
	return Pod{ID: id, IfName: adds[0].IfName, Netns: adds[0].Netns}
}

func (c *crio) restart() {
	c.daemon.Kill()
	c.start()
}

// reboot cuts the node's power, and starts CRI-O again on what its disk has kept.
func (c *crio) reboot() {
	c.n.Reboot(false)
	c.n.Sh("findmnt --raw --noheadings --output TARGET | grep -E '^/run/(containers|ipcns|utsns)/' | xargs -r umount --lazy")
	c.n.Sh("rm -rf /run/containers /run/ipcns /run/utsns /run/crio")
	c.start()
}

type crioCaller struct {
	*crio
	id       string
	lastLoad int
	crashed  bool
}

func (c *crioCaller) start(ctx context.Context) (err error) {
	c.lastLoad = c.loads()
	c.id, err = c.sandbox(ctx, "web")
	return err
}

func (c *crioCaller) stop() error { return removeSandbox(c, c.id) }

func (c *crioCaller) reload() {
	c.n.Await("CRI-O has loaded the network", func() bool { return c.loads() > c.lastLoad })
}

func (c *crioCaller) crash(context.CancelFunc) {
	c.crashed = true
	c.restart()
}

// collect removes the pod of a request that was given up. CRI-O lets its ADD run on, and keeps
// the sandbox for the kubelet's next try. After a crash it knows of no such sandbox.
func (c *crioCaller) collect() {
	if c.crashed {
		return
	}
	c.n.Await("CRI-O hands over the sandbox", func() bool {
		// A request that comes too early is held until its deadline.
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		return c.start(ctx) == nil
	})
	c.n.NoError(c.stop())
}
