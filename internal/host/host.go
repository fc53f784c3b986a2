// Package host reaches the node from a container. The node is what PID 1 sees,
// so the container needs the host's PIDs and the right to enter its mount namespace.
package host

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// EnterVariable makes a command enter the host before it starts, if it is set.
const EnterVariable = "CNI_LEDGER_ON_HOST"

// Do calls do in PID 1's mount namespace, on a thread that is then discarded.
// A process that do starts is born there. A goroutine that it starts is not.
func Do(do func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread cannot be discarded. While we hold it, the
			// next goroutine gets another.
			defer runtime.UnlockOSThread()
			done <- Do(do)
			return
		}
		err := enter()
		if err == nil {
			err = do()
		}
		done <- err
	}()
	return <-done
}

func enter() error {
	first, err := os.Open("/proc/1/ns/mnt")
	if err != nil {
		return err
	}
	defer first.Close()
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return os.NewSyscallError("unshare", err)
	}
	return os.NewSyscallError("setns", unix.Setns(int(first.Fd()), unix.CLONE_NEWNS))
}

// A Program is a file that can still be run after its caller has entered the host.
type Program struct {
	dir  *os.File
	name string
}

// OpenProgram holds on to the program at path, for the life of the process.
func OpenProgram(path string) (Program, error) {
	if err := unix.Access(path, unix.X_OK); err != nil {
		return Program{}, &os.PathError{Op: "run", Path: path, Err: err}
	}
	dir, err := os.Open(filepath.Dir(path))
	return Program{dir, filepath.Base(path)}, err
}

// Path ends in the program's own name, which ps then shows.
func (p Program) Path() string {
	return fmt.Sprintf("/proc/%d/fd/%d/%s", os.Getpid(), p.dir.Fd(), p.name)
}

// Environ is our environment less what belongs to a pod. A plugin that found the
// address of the API server there would take itself for one, and look for a token.
func Environ() []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "KUBERNETES_") || strings.HasPrefix(variable, EnterVariable+"=")
	})
}

// Become starts this program again in PID 1's mount namespace. It returns only if it fails.
func Become() error {
	if err := Reachable(); err != nil {
		return err
	}
	path, err := os.Executable()
	if err != nil {
		return err
	}
	self, err := OpenProgram(path)
	if err != nil {
		return err
	}
	defer self.dir.Close()
	// A process cannot change its mount namespace, but a thread can, and exec keeps only that one.
	return Do(func() error {
		enterCgroupNamespace()
		return unix.Exec(self.Path(), os.Args, Environ())
	})
}
