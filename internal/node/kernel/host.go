package kernel

import (
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// The node is what PID 1 sees. To reach it, a container needs the host's PIDs
// and the right to enter its mount namespace.

// HostMountNamespace returns PID 1's mount namespace, or 0 if we may not look.
func HostMountNamespace() uint64 { return First.namespace("mnt") }

// InHostMounts answers whether this thread is in PID 1's mount namespace.
func InHostMounts() Answer { return sharesWithFirst("mnt") }

func sharesWithFirst(kind string) Answer {
	first := First.namespace(kind)
	if first == 0 {
		return Unknown
	}
	return AnswerOf(first == Self.namespace(kind), nil)
}

// OnHost calls do in PID 1's mount namespace, on a thread that is then discarded.
// A process that do starts is born there. A goroutine that it starts is not.
func OnHost(do func() error) error { return inMounts(First.Path("ns/mnt"), do) }

// inMounts is OnHost for the mount namespace at path.
func inMounts(path string, do func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread cannot be discarded. While we hold it, the
			// next goroutine gets another.
			defer runtime.UnlockOSThread()
			done <- inMounts(path, do)
			return
		}
		err := enterMounts(path)
		if err == nil {
			err = do()
		}
		done <- err
	}()
	return <-done
}

func enterMounts(path string) error {
	namespace, err := os.Open(path)
	if err != nil {
		return err
	}
	defer namespace.Close()
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return os.NewSyscallError("unshare", err)
	}
	return os.NewSyscallError("setns", unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNS))
}

// SharedWithHost reports whether each path that names a file for us names the same for PID 1.
func SharedWithHost(paths ...string) bool {
	ours := map[string]FileID{}
	for _, path := range paths {
		ours[path] = fileID(path)
	}
	err := OnHost(func() error {
		for path, file := range ours {
			if file != (FileID{}) && file != fileID(path) {
				return os.ErrNotExist
			}
		}
		return nil
	})
	return err == nil
}
