package node

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"
)

const machineIDFile = "/etc/machine-id"

// A Neighbour has the node's /var/lib and plugins, but namespaces and a /run of its own.
type Neighbour struct {
	n     *Node
	enter []string
}

const neighbourInit = `
keep=$(mktemp -d -p /var/lib)
mount -n --rbind ` + Scratch + ` $keep
umount -n --lazy /run
mount -n -t tmpfs -o mode=755 tmpfs /run
mkdir /run/netns ` + Scratch + `
mount -n --move $keep ` + Scratch + `
rmdir $keep
ip link set lo up
touch "$0"
sleep infinity &
wait`

// Container starts a neighbour with the node's machine ID, host name and boot ID.
func (n *Node) Container() Neighbour {
	n.T.Helper()
	ready := Scratch + "/ready-" + rand.Text()
	unshare := n.Start(exec.Command("unshare", "--mount", "--uts", "--net", "--pid", "--fork", "--mount-proc",
		"sh", "-ec", neighbourInit, ready))
	n.Await("the neighbour has started", func() bool {
		select {
		case <-unshare.Done():
			n.FailNow("the neighbour has ended", "%+v", unshare.Wait())
		default:
		}
		return len(Glob(ready)) == 1
	})
	first := strings.TrimSpace(n.Read(fmt.Sprintf("/proc/%d/task/%[1]d/children", unshare.Process.Pid)))
	return Neighbour{n, []string{"nsenter", "--target", first, "--mount", "--uts", "--net", "--pid"}}
}

// OtherMachine starts a neighbour with a machine ID, a host name and a boot ID of its own.
// The node gets a new machine ID too, as it may have had none.
func (n *Node) OtherMachine() Neighbour {
	n.T.Helper()
	n.NewMachineID()
	other := n.Container()
	other.Sh("hostname other-machine")
	other.Sh("mount --bind %s %s", n.idFile(), machineIDFile)
	other.Sh("mount --bind %s /proc/sys/kernel/random/boot_id", n.idFile())
	return other
}

// NewMachineID changes the machine ID in the node's mount namespace.
func (n *Node) NewMachineID() {
	n.T.Helper()
	if _, err := os.Stat(machineIDFile); err != nil {
		// There is nothing to mount on, and the real /etc must not change.
		n.Sh(`mkdir %s; mount --rbind /etc %[1]s; mount --make-rprivate %[1]s; mount -t tmpfs -o mode=755 tmpfs /etc
			ln -s %[1]s/* /etc; rm -f %s; touch %[2]s`, Scratch+"/etc", machineIDFile)
	}
	n.NoError(unix.Mount(n.idFile(), machineIDFile, "", unix.MS_BIND, ""))
}

// idFile returns a file with a random ID.
func (n *Node) idFile() string {
	id := fmt.Sprintf("%x", rand.Text()[:16])
	n.Write(Scratch+"/id-"+id, id+"\n")
	return Scratch + "/id-" + id
}

// Exec runs a command there to its end.
func (o Neighbour) Exec(cmd *exec.Cmd) Result { return o.n.Exec(Through(cmd, o.enter...)) }

// Sh runs a shell command there that must succeed.
func (o Neighbour) Sh(format string, args ...any) {
	o.n.T.Helper()
	o.n.OK(o.Exec(exec.Command("sh", "-ec", fmt.Sprintf(format, args...))))
}

// Pod makes a namespace there.
func (o Neighbour) Pod(id string) Pod {
	o.n.T.Helper()
	o.Sh("ip netns add %s", id)
	return Pod{ID: id, Netns: "/run/netns/" + id, IfName: "eth0"}
}
