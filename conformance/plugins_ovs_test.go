package conformance

import (
	"os"
	"slices"
	"strings"
)

const (
	// ovsRunDir is where ovs-cni looks for the database's socket.
	ovsRunDir   = "/run/openvswitch"
	ovsSocket   = ovsRunDir + "/db.sock"
	ovsDatabase = "/var/lib/openvswitch/conf.db"
)

// startOVS runs Open vSwitch in user space, so that no kernel module is loaded.
func startOVS(n *Node, path string) backend {
	n.Provide("ovs", path)
	root := n.Tool("OPENVSWITCH_DIR")
	programs := []string{root + "/usr/bin", root + "/usr/sbin", root + "/usr/lib/openvswitch-switch", os.Getenv("PATH")}
	n.NoError(os.Setenv("PATH", strings.Join(programs, ":")))
	n.Sh("mkdir -p %s /var/lib/openvswitch", ovsRunDir)
	n.Sh("ovsdb-tool create %s %s/usr/share/openvswitch/vswitch.ovsschema", ovsDatabase, root)
	boot := func() {
		n.NoError(os.RemoveAll(ovsSocket))
		startDaemon(n, "ovsdb-server", ovsDatabase, "--remote=punix:"+ovsSocket, "--unixctl=none", "-vsyslog:off")
		n.Await("the database listens", func() bool { return present(ovsSocket) })
		startDaemon(n, "ovs-vswitchd", "unix:"+ovsSocket, "--disable-system", "--unixctl=none", "-vsyslog:off")
		n.Sh("ovs-vsctl --retry --timeout=90 --may-exist add-br br0 -- set bridge br0 datapath_type=netdev")
	}
	boot()
	return backend{ports: func() []string { return ovsPorts(n) }, offload: func() { mockSwitchdev(n) }, boot: boot}
}

func ovsPorts(n *Node) (paths []string) {
	for id := range strings.FieldsSeq(n.Sh("ovs-vsctl --bare --columns=external_ids list port")) {
		if path, found := strings.CutPrefix(id, "contNetns="); found {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return paths
}

// addOfVF leaves what ovs-cni's ADD leaves for a VF: its cache, the representor's port, and the VF in the pod.
const addOfVF = `set -e
config=$(cat)
mkdir -p /var/lib/cni/ovs-cni/cache
echo "{\"Netconf\":$config,\"OrigIfName\":\"vf0\"}" >"/var/lib/cni/ovs-cni/cache/$CNI_CONTAINERID-$CNI_IFNAME"
ovs-vsctl --may-exist add-port br0 wire-vf0 -- set port wire-vf0 external_ids:owner=ovs-cni.network.kubevirt.io \
	"external_ids:contNetns=$CNI_NETNS" "external_ids:contIface=$CNI_IFNAME"
echo "$config" | sed 's/"deviceID"/"device":"vf0",&/' | "$PLUGINS_DIR/host-device"`

// mockSwitchdev makes wire-vf0 the representor of vf0, in the node's own view of /sys. That is enough for the
// real DEL. The real ADD also asks the kernel for the PF's VFs, which a veth lacks, so a script does its work.
func mockSwitchdev(n *Node) {
	n.Sh("mount -t tmpfs tmpfs /sys/bus")
	n.Sh("mount -t tmpfs tmpfs /sys/class/net")
	n.Sh("mkdir -p /sys/bus/pci/devices/vf0/net/vf0 /sys/bus/pci/devices/vf0/physfn/net/pf0")
	n.NoError(os.Symlink("../../vf0", "/sys/bus/pci/devices/vf0/physfn/virtfn0"))
	n.Write("/sys/class/net/pf0/phys_switch_id", "1")
	n.NoError(os.Symlink("..", "/sys/class/net/pf0/subsystem"))
	n.NoError(os.Symlink("../../../0000:00:00.0", "/sys/class/net/pf0/device"))
	n.Write("/sys/class/net/wire-vf0/phys_switch_id", "1")
	n.Write("/sys/class/net/wire-vf0/phys_port_name", "0")
	n.Inject("ovs", "ADD", Fault{Script: addOfVF})
}
