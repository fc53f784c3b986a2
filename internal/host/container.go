package host

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Reachable says why Do would not lead to the node, or returns nil.
func Reachable() error {
	if os.Geteuid() != 0 {
		return errors.New("this process is not root")
	}
	if err := contained(); err != nil {
		return err
	}
	if !same("/proc/thread-self/ns/net", "/proc/1/ns/net") {
		return errors.New("this process is not in the network namespace of PID 1")
	}
	if err := Do(func() error { return nil }); err != nil {
		return fmt.Errorf("this process may not enter the mount namespace of PID 1: %w", err)
	}
	return nil
}

// Hides says why the node's directory dir may be missing from here, or returns nil.
func Hides(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err := contained(); err != nil {
		return err
	}
	if _, err := os.Stat("/proc/1/ns/mnt"); err != nil || same("/proc/thread-self/ns/mnt", "/proc/1/ns/mnt") {
		return nil
	}
	// It is truly missing if the directory that lacks it is the node's own.
	for !exists(dir) {
		dir = filepath.Dir(dir)
	}
	if !same(dir, "/proc/1/root"+dir) {
		return errors.New("this process has other files than PID 1")
	}
	return nil
}

// contained finds a container by its first process, or by a root that cannot mount.
// A PID namespace alone proves nothing: kind's nodes have one.
func contained() error {
	first, _ := os.ReadFile("/proc/1/comm")
	if name := strings.TrimSpace(string(first)); os.Getpid() == 1 || name == "pause" || strings.HasPrefix(name, "cni-ledger") {
		return errors.New("this process is in a container with a PID namespace of its own")
	}
	var held [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &held[0])
	if os.Geteuid() == 0 && err == nil && held[0].Effective&(1<<unix.CAP_SYS_ADMIN) == 0 {
		return errors.New("this process is in a container without privileges")
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, os.ErrNotExist)
}

func same(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// Shares reports whether each path that names a file for us names the same for PID 1.
func Shares(paths ...string) bool {
	ours := make([]os.FileInfo, len(paths))
	for i, path := range paths {
		ours[i], _ = os.Stat(path)
	}
	return Do(func() error {
		for i, path := range paths {
			if theirs, _ := os.Stat(path); ours[i] != nil && !os.SameFile(ours[i], theirs) {
				return os.ErrNotExist
			}
		}
		return nil
	}) == nil
}
