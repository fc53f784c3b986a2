package node

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Step is a system call by which a traced process is about to read or change
// the ledger, the mounts or a delegate.
type Step struct {
	Call string
	Path string
	// Changes is false for a call that only reads.
	Changes bool
	// PID and FD let the tracer look at the file of a call that has one.
	PID, FD int
}

func (s Step) String() string { return s.Call + " " + s.Path }

// A Decision is what happens to a step: Proceed, Crash, or a failure with that errno.
type Decision syscall.Errno

// The decisions that are no errno.
const (
	Proceed Decision = 0
	Crash   Decision = 1 << 16
)

// A tracedCall says which argument names the call's file, as a path or a descriptor.
type tracedCall struct {
	name     string
	path, fd int
	changes  bool
}

const none = -1

// tracedCalls are all the ways in which Go changes files, mounts, links and processes.
// Steps are found by watching these, so a new one in the product cannot be missed.
var tracedCalls = map[uint32]tracedCall{
	unix.SYS_OPENAT:     {"open", 1, none, false},
	unix.SYS_READ:       {"read", none, 0, false},
	unix.SYS_PREAD64:    {"read", none, 0, false},
	unix.SYS_GETDENTS64: {"list", none, 0, false},
	unix.SYS_WRITE:      {"write", none, 0, true},
	unix.SYS_WRITEV:     {"write", none, 0, true},
	unix.SYS_PWRITE64:   {"write", none, 0, true},
	unix.SYS_FTRUNCATE:  {"truncate", none, 0, true},
	unix.SYS_FALLOCATE:  {"allocate", none, 0, true},
	unix.SYS_FSYNC:      {"sync", none, 0, true},
	unix.SYS_FDATASYNC:  {"sync", none, 0, true},
	unix.SYS_FLOCK:      {"lock", none, 0, false},
	unix.SYS_MKDIRAT:    {"mkdir", 1, none, true},
	unix.SYS_UNLINKAT:   {"unlink", 1, none, true},
	unix.SYS_MKNODAT:    {"create", 1, none, true},
	unix.SYS_LINKAT:     {"link", 3, none, true},
	unix.SYS_SYMLINKAT:  {"symlink", 2, none, true},
	unix.SYS_RENAMEAT:   {"rename", 1, none, true},
	unix.SYS_RENAMEAT2:  {"rename", 1, none, true},
	unix.SYS_MOUNT:      {"mount", 1, none, true},
	unix.SYS_UMOUNT2:    {"unmount", 0, none, true},
	unix.SYS_CLONE:      {"fork", none, none, true},
	unix.SYS_GETSOCKOPT: {"getsockopt", none, none, false},
	unix.SYS_SENDTO:     {"netlink", none, none, true},
	unix.SYS_KILL:       {"kill", none, none, true},
}

// launch puts a seccomp filter on this process, hands its listener to the test
// and becomes the command. So the binary under test needs no hooks.
func launch() {
	program := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}}
	for number := range tracedCalls {
		program = append(program,
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: number, Jf: 1},
			unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_USER_NOTIF})
	}
	program = append(program, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW})
	filter := unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}
	// Without WAIT_KILLABLE_RECV, a signal would make us see one call twice.
	listener, _, errno := unix.RawSyscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER,
		unix.SECCOMP_FILTER_FLAG_NEW_LISTENER|unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, uintptr(unsafe.Pointer(&filter)))
	if errno != 0 {
		panic(fmt.Sprintf("seccomp user notification needs Linux 5.19: %v", errno))
	}
	const toTest = 3
	if err := unix.Sendmsg(toTest, []byte{0}, unix.UnixRights(int(listener)), nil, 0); err != nil {
		panic(err)
	}
	unix.CloseOnExec(toTest)
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, roleVariable+"=") })
	panic(syscall.Exec(os.Args[1], os.Args[1:], env))
}

// These mirror the kernel's struct seccomp_notif and seccomp_notif_resp.
type (
	notification struct {
		id           uint64
		thread, _    uint32
		number, _    uint32
		instructions uint64
		args         [6]uint64
	}
	response struct {
		id    uint64
		value int64
		errno int32
		flags uint32
	}
)

// Trace runs cmd and asks decide about each of its steps, one at a time. The
// processes that it starts are not traced.
func (n *Node) Trace(cmd *exec.Cmd, decide func(Step) Decision) Result {
	n.T.Helper()
	return n.StartTraced(cmd, decide).Wait()
}

// StartTraced is Trace without the wait.
func (n *Node) StartTraced(cmd *exec.Cmd, decide func(Step) Decision) *Process {
	n.T.Helper()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	n.NoError(err)
	defer unix.Close(pair[0])
	launcher := Through(cmd, "/proc/self/exe")
	launcher.Env = append(cmd.Environ(), roleVariable+"=launch")
	launcher.ExtraFiles = []*os.File{os.NewFile(uintptr(pair[1]), "launcher")}
	process := n.Start(launcher)
	n.NoError(launcher.ExtraFiles[0].Close())

	control := make([]byte, unix.CmsgSpace(4))
	_, size, _, _, err := unix.Recvmsg(pair[0], make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
	n.NoError(err)
	if size == 0 {
		n.FailNow("the launcher failed", process.Wait().Stderr)
	}
	messages, err := unix.ParseSocketControlMessage(control)
	n.NoError(err)
	listener, err := unix.ParseUnixRights(&messages[0])
	n.NoError(err)
	go supervise(listener[0], launcher.Process.Pid, decide)
	return process
}

// supervise serves the filter until its last process has gone, orphans included.
func supervise(listener, pid int, decide func(Step) Decision) {
	defer unix.Close(listener)
	for crashed := false; ; {
		waiting := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
		if _, err := unix.Poll(waiting, -1); errors.Is(err, unix.EINTR) {
			continue
		}
		if waiting[0].Revents&unix.POLLIN == 0 {
			return
		}
		var call notification
		if ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&call)) != 0 {
			continue
		}
		reply := response{id: call.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
		if step, relevant := describe(call, pid); relevant && !crashed {
			switch decision := decide(step); decision {
			case Proceed:
			case Crash:
				crashed = true
				_ = syscall.Kill(pid, syscall.SIGKILL)
				reply = response{id: call.id, errno: -int32(unix.EINTR)}
			default:
				reply = response{id: call.id, errno: -int32(decision)}
			}
		}
		for ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&reply)) == unix.EINTR {
			continue
		}
	}
}

func ioctl(fd int, request uintptr, argument unsafe.Pointer) syscall.Errno {
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(argument))
	return errno
}

func describe(call notification, pid int) (Step, bool) {
	if unix.Access(fmt.Sprintf("/proc/%d/task/%d", pid, call.thread), unix.F_OK) != nil {
		return Step{}, false
	}
	kind := tracedCalls[call.number]
	step := Step{Call: kind.name, Changes: kind.changes, PID: pid, FD: none}
	switch {
	case kind.path != none:
		step.Path = readString(pid, call.args[kind.path])
		step.Changes = step.Changes || kind.name == "open" && call.args[2]&(unix.O_CREAT|unix.O_TRUNC) != 0
	case kind.fd != none:
		step.FD = int(call.args[kind.fd])
		step.Path, _ = os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", pid, step.FD))
		if step.FD == 1 {
			step.Path = "stdout"
		}
	case kind.name == "netlink":
		message := binary.NativeEndian.Uint16(readMemory(pid, call.args[1])[4:])
		return step, slices.Contains([]uint16{unix.RTM_NEWLINK, unix.RTM_DELLINK, unix.RTM_SETLINK, unix.RTM_NEWADDR}, message)
	default:
		// Go also forks once, with no exit signal, to try out pidfds.
		return step, kind.name != "fork" || call.args[0]&0xff == uint64(unix.SIGCHLD)
	}
	if kind.name == "open" && step.Path == "/proc" {
		return Step{Call: "search /proc", PID: pid, FD: none}, true
	}
	return step, step.Path == "stdout" || kind.name == "sync" || strings.HasPrefix(step.Path, "/var/lib") || strings.HasPrefix(step.Path, RunDir)
}

func readString(pid int, address uint64) string {
	text, _, _ := bytes.Cut(readMemory(pid, address), []byte{0})
	return string(text)
}

func readMemory(pid int, address uint64) []byte {
	buffer := make([]byte, 512)
	if memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", pid)); err == nil {
		_, _ = memory.ReadAt(buffer, int64(address))
		_ = memory.Close()
	}
	return buffer
}
