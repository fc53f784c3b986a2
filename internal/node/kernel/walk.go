package kernel

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// This file walks the node's mount tables and descriptors for network namespaces. A socket
// keeps one too, but shows no namespace from outside its process.

// CallVariable is in the environment of each delegate.
const CallVariable = "CNI_LEDGER_CALL"

// A table is the mounts that a process sees, or all those of the mount namespace at a path.
type table struct {
	process   Process
	namespace string
}

// read returns the table's namespaces of every kind.
func (t table) read() (mounts []Mount, err error) {
	if t.process != "" {
		mounts, err = t.process.namespaceMounts()
		return mounts, t.process.unlessExited(err)
	}
	if t.namespace == "" {
		return nil, nil
	}
	// That namespace may have no /proc.
	proc, err := os.OpenRoot("/proc")
	if err != nil {
		return nil, err
	}
	defer proc.Close()
	err = inMounts(t.namespace, func() error {
		file, err := proc.Open("thread-self/mountinfo")
		if err == nil {
			mounts, err = parseMounts(file)
		}
		return err
	})
	if inode, unknown := InodeAt(t.namespace); Absent(err) || inode == 0 && unknown == nil {
		return nil, nil
	}
	return mounts, err
}

// root leads to the table's mounts from here.
func (t table) root() string {
	if t.process == Self {
		return ""
	}
	if t.process == "" {
		return t.namespace
	}
	return t.process.Path("root")
}

// A walk is one reading of the node's mount tables and descriptors.
type walk struct {
	// found has the holders of each network namespace, by inode.
	found map[uint64][]Holder
	// seen has the mount namespaces that have been read, each with the roots of its processes.
	seen map[uint64][]string
	// kept has a path to each mount namespace that may have no process at its root.
	kept  map[uint64]string
	err   error
	began time.Time
}

func newWalk() *walk {
	w := &walk{found: map[uint64][]Holder{}, seen: map[uint64][]string{}, kept: map[uint64]string{}}
	w.began = time.Now()
	w.readMountsOf(Self)
	processes, err := Processes("")
	w.err = errors.Join(w.err, err)
	for _, process := range processes {
		w.readProcess(process)
	}
	for inode, path := range w.kept {
		if !slices.Contains(w.seen[inode], "/") {
			w.readTable(table{namespace: path})
		}
	}
	return w
}

// readProcess goes by thread, as each can have descriptors and mounts of its own.
func (w *walk) readProcess(process Process) {
	threads, err := process.list("task")
	w.err = errors.Join(w.err, process.unlessExited(err))
	var read Process
	for _, path := range threads {
		thread := Process(path)
		if w.readMountsOf(thread) && (read == "" || hasOtherFiles(thread, read)) {
			w.readDescriptors(thread)
			read = thread
		}
	}
}

// hasOtherFiles reports whether two threads are known not to share their descriptors.
func hasOtherFiles(a, b Process) bool {
	const compareFiles = 2
	order, _, errno := unix.Syscall(unix.SYS_KCMP, uintptr(a.ID()), uintptr(b.ID()), compareFiles)
	return errno == 0 && order != 0
}

// readMountsOf reports whether the thread is still running.
func (w *walk) readMountsOf(thread Process) (running bool) {
	var stat unix.Stat_t
	if err := unix.Stat(thread.Path("ns/mnt"), &stat); err != nil {
		w.err = errors.Join(w.err, thread.unlessExited(err))
		return false
	}
	// A process that is chrooted shows only the mounts under its root.
	root, _ := os.Readlink(thread.Path("root"))
	if !slices.Contains(w.seen[stat.Ino], root) {
		w.readTable(table{process: thread})
		if thread.namespace("mnt") == stat.Ino {
			w.seen[stat.Ino] = append(w.seen[stat.Ino], root)
			w.kept[stat.Ino] = thread.Path("ns/mnt")
		}
	}
	return true
}

func (w *walk) readTable(t table) {
	mounts, err := t.read()
	w.err = errors.Join(w.err, err)
	for _, mount := range mounts {
		holder := Holder{By: ByMount, Path: t.root() + mount.Path, table: t}
		if IsPin(mount.Path) {
			holder.By = ByLedger
		}
		if mount.kind == "net" {
			w.found[mount.Inode] = append(w.found[mount.Inode], holder)
		} else if mount.kind == "mnt" && t.process != "" {
			w.keep(mount.Inode, holder.Path)
		}
	}
}

func (w *walk) keep(inode uint64, path string) {
	if !slices.Contains(w.seen[inode], "/") && leadsTo(path, inode) {
		w.kept[inode] = path
	}
}

func (w *walk) readDescriptors(thread Process) {
	dir, err := os.Open(thread.Path("fd"))
	if err != nil {
		w.err = errors.Join(w.err, thread.unlessExited(err))
		return
	}
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	w.err = errors.Join(w.err, thread.unlessExited(err))
	for _, name := range names {
		// A plain stat would wait for a file server that is down.
		var stat unix.Statx_t
		err := unix.Statx(int(dir.Fd()), name, unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &stat)
		if err == nil && unix.Mkdev(stat.Dev_major, stat.Dev_minor) == namespaceDevice() {
			w.addDescriptor(thread, thread.Path("fd/"+name), stat.Ino)
		}
	}
}

func (w *walk) addDescriptor(thread Process, path string, inode uint64) {
	// The descriptor may have come to name a FIFO or a socket since.
	file, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		if Holds(path, ID{Inode: inode}) {
			w.err = errors.Join(w.err, thread.unlessExited(err))
		}
		return
	}
	kind, _ := unix.IoctlRetInt(file, unix.NS_GET_NSTYPE)
	_ = unix.Close(file)
	switch {
	case kind == unix.CLONE_NEWNS:
		w.keep(inode, path)
	case kind == unix.CLONE_NEWNET && isOurDescriptor(thread, path):
		w.found[inode] = append(w.found[inode], Holder{By: ByLedger, Path: path})
	case kind == unix.CLONE_NEWNET:
		w.found[inode] = append(w.found[inode], Holder{By: ByDescriptor, Path: path})
	}
}

// isOurDescriptor reports whether the ledger has it open, or a delegate has that was given a pin.
func isOurDescriptor(thread Process, file string) bool {
	binary, _ := os.Readlink(thread.Path("exe"))
	own, _ := os.Readlink(OwnBinary)
	if binary != "" && binary == own || strings.HasPrefix(filepath.Base(binary), "cni-ledger") {
		return true
	}
	if opened, _ := os.Readlink(file); !IsPin(opened) {
		return false
	}
	call, _, _ := thread.Variable(CallVariable)
	return call != ""
}
