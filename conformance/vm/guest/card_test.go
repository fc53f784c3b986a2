// Package guest is the part of `make vm` that runs inside the virtual machine.
package guest

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/vishvananda/netlink"

	"cni-ledger/conformance/node"
)

const (
	pfName = "eth0"
	pfDir  = "/sys/class/net/" + pfName + "/device"
	vfs    = 4
)

func vfMAC(vf int) string { return fmt.Sprint("02:00:00:00:00:0", vf) }

func busAddress(vf int) string {
	dir, _ := os.Readlink(fmt.Sprint(pfDir, "/virtfn", vf))
	return filepath.Base(dir)
}

// onHost returns the VF's link, or nil if it is in another namespace.
func onHost(vf int) netlink.Link {
	for _, path := range node.Glob(fmt.Sprint(pfDir, "/virtfn", vf, "/net/*")) {
		if link, err := netlink.LinkByName(filepath.Base(path)); err == nil {
			return link
		}
	}
	return nil
}

func settings(n *node.Node, vf int) netlink.VfInfo {
	pf, err := netlink.LinkByName(pfName)
	n.NoError(err)
	return pf.Attrs().Vfs[vf]
}

// resetCard gives the node VFs named vf0 to vf3, with nothing set on their PF.
func resetCard(n *node.Node) {
	if _, err := os.Stat(pfDir); err != nil {
		n.Sh("modprobe igb; echo %d >%s/sriov_numvfs; ip link set %s up", vfs, pfDir, pfName)
		// A VF's driver can talk to the PF only if that is up first.
		n.Await("the card has carrier", func() bool { return n.Read("/sys/class/net/"+pfName+"/carrier") == "1\n" })
		n.Sh("modprobe igbvf")
	}
	var commands []string
	for vf := range vfs {
		n.Await("the VF is on the host", func() bool { return onHost(vf) != nil })
		commands = append(commands,
			fmt.Sprintf("link set %s vf %d mac 00:00:00:00:00:00 vlan 0 trust off", pfName, vf),
			fmt.Sprintf("link set dev %s down", onHost(vf).Attrs().Name),
			fmt.Sprintf("link set dev %s name vf%d address %s mtu 1500", onHost(vf).Attrs().Name, vf, vfMAC(vf)))
	}
	n.Sh("ip -batch - <<END\n%s\nEND", strings.Join(commands, "\n"))
}

// wrongWith lists how a VF differs from what resetCard made of it.
func wrongWith(n *node.Node, vf int) (wrong []string) {
	link, pf := onHost(vf), settings(n, vf)
	if link == nil {
		return []string{"VF missing"}
	}
	if link.Attrs().Name != fmt.Sprint("vf", vf) {
		wrong = append(wrong, "wrong name")
	}
	// The PF reports the MAC that the VF has set for itself, if it has imposed none.
	if mac := link.Attrs().HardwareAddr.String(); mac != vfMAC(vf) || pf.Mac.String() != mac && pf.Mac.String() != make(net.HardwareAddr, 6).String() {
		wrong = append(wrong, "pod's MAC")
	}
	if pf.Vlan != 0 {
		wrong = append(wrong, "pod's VLAN")
	}
	if pf.Trust != 0 {
		wrong = append(wrong, "still trusted")
	}
	return wrong
}
