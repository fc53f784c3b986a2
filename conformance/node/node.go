package node

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// The node's directories.
const (
	DataDir = "/var/lib/cni/ledger"
	RunDir  = "/run/cni-ledger"
	Scratch = "/run/node"
	// BinDir has the ledger, and the spy under the name of each plugin.
	BinDir  = Scratch + "/bin"
	ShimDir = BinDir + "/ledger.d"
	ConfDir = Scratch + "/net.d"
	Ledger  = BinDir + "/cni-ledger"
)

// Patience is how long a test waits for something that should happen. It only
// keeps a broken run from hanging.
const Patience = 90 * time.Second

// A Node is the test's handle on the node. Its assertions end the test.
type Node struct {
	*require.Assertions
	T *testing.T
	// Plugins is the directory of the real plugins.
	Plugins string
	// CNIPath is where callers look for plugins.
	CNIPath []string
	// OtherLeaks, if set, lists what a plugin keeps for pods in a place of its own.
	OtherLeaks func() []string
	devices    []string
	spy
}

// Built returns the path of something that the Makefile builds into bin.
func Built(name string) string {
	path, _ := filepath.Abs(filepath.Join("..", "bin", name))
	return path
}

// Tool returns a path that the Makefile passes in the environment.
func (n *Node) Tool(variable string) string {
	n.NotEmpty(os.Getenv(variable), "%s is not set; run the tests through make", variable)
	return os.Getenv(variable)
}

// GuestFlag is on the kernel command line of a virtual machine that tests may take for their node.
const GuestFlag = "cni-ledger-test-guest"

// Guest returns the virtual machine that this process runs in as a node.
func Guest(t *testing.T) *Node {
	line, _ := os.ReadFile("/proc/cmdline")
	require.Contains(t, string(line), GuestFlag, "not in a guest of make vm")
	return setUp(t)
}

// For points the node's assertions at a subtest.
func (n *Node) For(t *testing.T) *Node {
	n.Assertions, n.T = require.New(t), t
	return n
}

func newNode(t *testing.T) *Node {
	require.Equal(t, 1, os.Getppid(), "not on a node of its own")
	return setUp(t)
}

func setUp(t *testing.T) *Node {
	n := &Node{Assertions: require.New(t), T: t, CNIPath: []string{BinDir}}
	n.Plugins = n.Tool("PLUGINS_DIR")
	for _, dir := range []string{BinDir, ConfDir, "/run/netns"} {
		n.NoError(os.MkdirAll(dir, 0o755))
	}
	n.NoError(os.Symlink(cmp.Or(os.Getenv("LEDGER_BIN"), Built("cni-ledger")), Ledger))
	plugins, err := os.ReadDir(n.Plugins)
	n.NoError(err)
	for _, plugin := range plugins {
		n.Spy(plugin.Name())
	}
	n.Spy("noop-a", "noop-b", "noop-c")
	n.Sh("ip link set lo up")
	n.listen()
	t.Cleanup(func() {
		if log, _ := os.ReadFile(DataDir + "/events.log"); t.Failed() {
			t.Logf("the end of the event log:\n%s", log[max(0, len(log)-6000):])
		}
	})
	return n
}

// Sh runs a shell command that must succeed, and returns its output.
func (n *Node) Sh(format string, args ...any) string {
	n.T.Helper()
	script := fmt.Sprintf(format, args...)
	output, err := exec.Command("/bin/sh", "-ec", script).CombinedOutput()
	n.NoError(err, "%s\n%s", script, output)
	return strings.TrimSpace(string(output))
}

// Write writes a file and its directories.
func (n *Node) Write(path, content string) {
	n.T.Helper()
	n.NoError(os.MkdirAll(filepath.Dir(path), 0o755))
	n.NoError(os.WriteFile(path, []byte(content), 0o644))
}

// Read returns a file's content.
func (n *Node) Read(path string) string {
	n.T.Helper()
	data, err := os.ReadFile(path)
	n.NoError(err)
	return string(data)
}

// Glob returns the paths that match.
func Glob(pattern string) []string {
	paths, _ := filepath.Glob(pattern)
	return paths
}

// Await waits for a state of the node that announces itself by no event.
func (n *Node) Await(what string, reached func() bool) {
	n.T.Helper()
	for deadline := time.Now().Add(Patience); !reached(); time.Sleep(50 * time.Millisecond) {
		n.True(time.Now().Before(deadline), "waited in vain until %s; on the node: %v", what, lazy(n.Leaks))
	}
}

type lazy func() []string

func (l lazy) String() string { return strings.Join(l(), "; ") }

// A Process is a command that has been started.
type Process struct {
	*exec.Cmd
	stdout, stderr bytes.Buffer
	done           chan struct{}
}

// A Result is how a process ended.
type Result struct {
	Stdout, Stderr string
	Exit           int
	// Code and Msg are the CNI error, if one was printed.
	Code int
	Msg  string
}

// Start starts a command, capturing whatever output it has no place for yet.
func (n *Node) Start(cmd *exec.Cmd) *Process {
	n.T.Helper()
	p := &Process{Cmd: cmd, done: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.stderr
	}
	n.NoError(cmd.Start())
	go func() {
		_ = cmd.Wait()
		close(p.done)
	}()
	return p
}

// Done is closed when the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait waits for the process, and for everyone who holds its pipes.
func (p *Process) Wait() Result {
	select {
	case <-p.done:
	case <-time.After(5 * Patience):
		panic(fmt.Sprintf("%v does not end", p.Args))
	}
	result := Result{Stdout: p.stdout.String(), Stderr: p.stderr.String(), Exit: p.ProcessState.ExitCode()}
	var failure struct {
		Code int
		Msg  string
	}
	_ = json.Unmarshal(p.stdout.Bytes(), &failure)
	result.Code, result.Msg = failure.Code, failure.Msg
	return result
}

// Kill sends SIGKILL to the process alone, as a runtime does at its deadline.
func (p *Process) Kill() {
	_ = p.Process.Kill()
	p.Wait()
}

// Exec runs a command to its end.
func (n *Node) Exec(cmd *exec.Cmd) Result { return n.Start(cmd).Wait() }

// OK requires success.
func (n *Node) OK(result Result) Result {
	n.T.Helper()
	n.Zero(result.Exit, "%.2000s%.2000s", result.Stdout, result.Stderr)
	return result
}

// Fails requires exit status 1, and each of the texts in the output.
func (n *Node) Fails(result Result, texts ...string) Result {
	n.T.Helper()
	n.Equal(1, result.Exit, "%.2000s%.2000s", result.Stdout, result.Stderr)
	for _, text := range texts {
		n.Contains(result.Msg+result.Stdout+result.Stderr, text)
	}
	return result
}

// CLI runs one of the operator's commands.
func (n *Node) CLI(args ...string) Result { return n.Exec(exec.Command(Ledger, args...)) }

// UseShims installs shims with these settings, and puts them first for callers made from now on.
func (n *Node) UseShims(settings string) {
	n.T.Helper()
	n.Write(ShimDir+"/ledger.json", settings)
	n.OK(n.CLI("install", "--shims", "--bin-dir", BinDir, "--conf-dir", ConfDir))
	n.CNIPath = []string{ShimDir, BinDir}
}

// A Row is an attachment as `list -o json` gives it.
type Row struct {
	Network, ContainerID, IfName, State, Pod string
	Addresses                                []string
	Pinned                                   bool
}

// List returns the ledger's attachments.
func (n *Node) List(args ...string) (rows []Row) {
	n.T.Helper()
	n.NoError(json.Unmarshal([]byte(n.OK(n.CLI(append([]string{"list", "-o", "json"}, args...)...)).Stdout), &rows))
	return rows
}

// State returns the state of the ledger's only attachment.
func (n *Node) State() string {
	n.T.Helper()
	rows := n.List()
	n.Len(rows, 1)
	return rows[0].State
}

// Reapers returns the PIDs of the node's reapers.
func Reapers() (pids []int) {
	for _, path := range Glob("/proc/[0-9]*/cmdline") {
		if line, _ := os.ReadFile(path); bytes.Contains(line, []byte("cni-ledger\x00reaper\x00")) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			pids = append(pids, pid)
		}
	}
	return pids
}

// Running reports whether a process exists and has not exited.
func Running(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err == nil && !bytes.Contains(stat, []byte(") Z "))
}

// KillAll ends every process on the node but the test, by PID. The test started
// them all, as the node has a PID namespace of its own.
func (n *Node) KillAll() {
	n.Await("the node's processes have ended", func() bool {
		others := 0
		for _, path := range Glob("/proc/[0-9]*") {
			if pid, _ := strconv.Atoi(filepath.Base(path)); pid != 1 && pid != os.Getpid() {
				_ = syscall.Kill(pid, syscall.SIGKILL)
				others++
			}
		}
		return others == 0
	})
}

// Reboot loses what a reboot loses: processes, namespaces, links, rules, mounts
// and the boot ID. With keepRunDir, the files in runDir stay.
func (n *Node) Reboot(keepRunDir bool) {
	n.T.Helper()
	n.powerOff(keepRunDir)
	script := "printf '*nat\\nCOMMIT\\n*filter\\nCOMMIT\\n' | iptables-restore"
	for _, link := range links() {
		if link != "lo" {
			script += "; ip link delete " + link + " 2>/dev/null || true"
		}
	}
	n.Sh("%s", script)
	n.remakeDevices()
	n.NewBootID()
}

// powerOff ends the node's processes, and takes the names and pins from its pods' namespaces.
func (n *Node) powerOff(keepRunDir bool) {
	n.T.Helper()
	n.KillAll()
	for _, path := range append(Glob("/run/netns/*"), Pins()...) {
		_ = unix.Unmount(path, unix.MNT_DETACH)
	}
	if !keepRunDir {
		n.NoError(os.RemoveAll(RunDir))
	}
	for _, path := range Glob("/run/netns/*") {
		n.NoError(os.Remove(path))
	}
}

func (n *Node) remakeDevices() {
	n.T.Helper()
	devices := n.devices
	n.devices = nil
	for _, device := range devices {
		n.Device(device)
	}
}

// NewBootID changes the boot ID, and nothing else.
func (n *Node) NewBootID() {
	id := rand.Text()
	n.Write(Scratch+"/boot-"+id, id+"\n")
	n.NoError(unix.Mount(Scratch+"/boot-"+id, "/proc/sys/kernel/random/boot_id", "", unix.MS_BIND, ""))
}
