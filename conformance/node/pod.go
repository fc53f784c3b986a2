package node

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/containernetworking/plugins/pkg/ns"
	"golang.org/x/sys/unix"
)

// A Pod is a network namespace, and the arguments that a runtime would give for it.
type Pod struct {
	ID, Netns, IfName, Args string
	pause                   *Process
}

// Pod makes a namespace under /run/netns, as containerd and CRI-O do.
func (n *Node) Pod(id string) Pod { return n.PodAt(id, "/run/netns/"+id) }

// PodAt makes a namespace at a given path.
func (n *Node) PodAt(id, path string) Pod {
	n.T.Helper()
	n.NoError(os.WriteFile(path, nil, 0o600))
	netns, err := ns.TempNetNS()
	n.NoError(err)
	defer netns.Close()
	n.NoError(unix.Mount(fmt.Sprintf("/proc/self/fd/%d", netns.Fd()), path, "", unix.MS_BIND, ""))
	return Pod{ID: id, Netns: path, IfName: "eth0"}
}

// PausedPod makes a namespace that only a process holds, as Docker does.
func (n *Node) PausedPod(id string) Pod {
	cmd := exec.Command("sleep", "infinity")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET}
	pause := n.Start(cmd)
	return Pod{ID: id, Netns: fmt.Sprintf("/proc/%d/ns/net", cmd.Process.Pid), IfName: "eth0", pause: pause}
}

// Occupy starts a process in the pod.
func (n *Node) Occupy(pod Pod) (process *Process) {
	n.In(pod, func() { process = n.Start(exec.Command("sleep", "infinity")) })
	return process
}

// In calls do with its thread in the pod's namespace.
func (n *Node) In(pod Pod, do func()) {
	n.T.Helper()
	n.NoError(ns.WithNetNSPath(pod.Netns, func(ns.NetNS) error {
		do()
		return nil
	}))
}

// Remove takes the namespace away, as its runtime would.
func (p Pod) Remove() {
	if p.pause != nil {
		p.pause.Kill()
		return
	}
	_ = unix.Unmount(p.Netns, unix.MNT_DETACH)
	_ = os.Remove(p.Netns)
}

// At returns the pod with another CNI_NETNS.
func (p Pod) At(netns string) Pod {
	p.Netns = netns
	return p
}

// On returns the pod with another CNI_IFNAME.
func (p Pod) On(ifname string) Pod {
	p.IfName = ifname
	return p
}

// Inode returns the inode number of the pod's namespace, or 0.
func (p Pod) Inode() uint64 {
	var stat unix.Stat_t
	_ = unix.Stat(p.Netns, &stat)
	return stat.Ino
}

// Address returns the IPv4 address of the pod's interface, or "".
func (p Pod) Address() (address string) {
	_ = ns.WithNetNSPath(p.Netns, func(ns.NetNS) error {
		link, err := net.InterfaceByName(p.IfName)
		if err != nil {
			return err
		}
		addresses, err := link.Addrs()
		for _, a := range addresses {
			if ip := a.(*net.IPNet).IP; ip.To4() != nil {
				address = ip.String()
			}
		}
		return err
	})
	return address
}

// Serve answers connections to port 80 in the pod with its ID, until stop is called.
func (n *Node) Serve(pod Pod) (stop func()) {
	n.T.Helper()
	var listener net.Listener
	var err error
	n.In(pod, func() { listener, err = net.Listen("tcp4", ":80") })
	n.NoError(err)
	go func() {
		for {
			connection, err := listener.Accept()
			if err != nil {
				return
			}
			_, _ = io.WriteString(connection, pod.ID)
			_ = connection.Close()
		}
	}()
	return func() { _ = listener.Close() }
}

// Reach requires that a connection from the node to address is answered by the pod.
func (n *Node) Reach(pod Pod, address string) {
	n.T.Helper()
	n.True(n.Answers(pod, address, Patience/3), "%s does not answer at %s", pod.ID, address)
}

// Answers reports whether a connection to address is answered by the pod within the limit.
func (n *Node) Answers(pod Pod, address string, limit time.Duration) bool {
	defer n.Serve(pod)()
	connection, err := net.DialTimeout("tcp4", address, limit)
	if err != nil {
		return false
	}
	defer connection.Close()
	_ = connection.SetDeadline(time.Now().Add(limit))
	answer, _ := io.ReadAll(connection)
	return string(answer) == pod.ID
}

// Alive requires that a pod on the bridge has its interface, its lease and its traffic.
func (n *Node) Alive(pod Pod) {
	n.T.Helper()
	address := pod.Address()
	n.NotEmpty(address, "%s has lost its interface", pod.ID)
	n.Contains(Leases()[address], pod.ID, "%s has lost its lease", pod.ID)
	n.Reach(pod, address+":80")
}

// Device makes a stand-in for a VF: one end of a veth pair. Unlike a VF, it is
// destroyed with a namespace that still has it.
func (n *Node) Device(name string) {
	n.T.Helper()
	n.Sh("ip link add %s type veth peer name wire-%[1]s; ip link set wire-%[1]s up", name)
	n.devices = append(n.devices, name)
}

// Command returns the call of the ledger that a runtime would make.
func Command(verb, config string, pod Pod) *exec.Cmd {
	cmd := exec.Command(Ledger)
	cmd.Stdin = strings.NewReader(config)
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "CNI_PATH=" + BinDir, "CNI_COMMAND=" + verb,
		"CNI_CONTAINERID=" + pod.ID, "CNI_NETNS=" + pod.Netns, "CNI_IFNAME=" + pod.IfName, "CNI_ARGS=" + pod.Args,
	}
	return cmd
}

// Call calls the ledger directly, with its entry as config.
func (n *Node) Call(verb, config string, pod Pod) Result { return n.Exec(Command(verb, config, pod)) }

// Begin is Call without the wait.
func (n *Node) Begin(verb, config string, pod Pod) *Process {
	return n.Start(Command(verb, config, pod))
}

// Through returns cmd with a command such as unshare put before it.
func Through(cmd *exec.Cmd, prefix ...string) *exec.Cmd {
	outer := exec.Command(prefix[0], append(prefix[1:], cmd.Args...)...)
	outer.Env, outer.Stdin = cmd.Env, cmd.Stdin
	return outer
}

// CNITool returns a run of cnitool on a network in ConfDir.
func (n *Node) CNITool(verb, network string, pod Pod, env ...string) *exec.Cmd {
	cmd := exec.Command(n.Tool("CNITOOL_BIN"), verb, network, pod.Netns)
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "CNI_PATH=" + strings.Join(n.CNIPath, ":"), "NETCONFPATH=" + ConfDir, "CNI_IFNAME=" + pod.IfName}, env...)
	return cmd
}

// The main thread stays at home, so that /proc/self always shows the node.
func init() { runtime.LockOSThread() }
