package kernel

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// This file finds the mounts and descriptors that keep network namespaces. A socket
// keeps one too, but shows no namespace from outside its process.

// A Hold is a way in which a network namespace is kept.
type Hold int

// The holds. ByLedger is a pin, a copy of one, or a descriptor of our own.
const (
	ByThread Hold = iota
	ByMount
	ByDescriptor
	ByLedger
)

// CallVariable is in the environment of each delegate.
const CallVariable = "CNI_LEDGER_CALL"

// A Holder is one thing that keeps a network namespace.
type Holder struct {
	By Hold
	// Path leads to the namespace from here, unless it is a mount that is covered or that no process can see.
	Path string
	// table lists the mount, if it is one.
	table table
}

// holds reports whether the holder is known to keep the namespace still.
func (h Holder) holds(id ID) bool {
	if !Holds(h.Path, id) {
		mounts, _ := h.table.read()
		return slices.ContainsFunc(mounts, func(m Mount) bool { return m.Inode == id.Inode && !IsPin(m.Path) })
	}
	return mayBe(h.Path, id)
}

// mayBe is false if the inode number at path has passed to another namespace, as it can with no pin.
func mayBe(path string, id ID) bool {
	seen := Identify(path)
	return seen.Inode != id.Inode || seen == id
}

// A table is the mounts that a process sees, or those of a mount namespace that has no process.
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

// A holderSearch is one walk of the node's mount tables and descriptors.
type holderSearch struct {
	found map[uint64][]Holder
	// seen has the mount namespaces that have been read, each with the roots of its processes.
	seen map[uint64][]string
	// kept has a path to each mount namespace that a mount or a descriptor keeps.
	kept map[uint64]string
	err  error
}

// findHolders returns the holders of each network namespace, by inode.
func findHolders() (map[uint64][]Holder, error) {
	s := &holderSearch{found: map[uint64][]Holder{}, seen: map[uint64][]string{}, kept: map[uint64]string{}}
	s.readMountsOf(Self)
	processes, err := Processes("")
	s.err = errors.Join(s.err, err)
	for _, process := range processes {
		s.readProcess(process)
	}
	for inode, path := range s.kept {
		if s.seen[inode] == nil {
			s.readTable(table{namespace: path})
		}
	}
	return s.found, s.err
}

// readProcess goes by thread, as each can have descriptors and mounts of its own.
func (s *holderSearch) readProcess(process Process) {
	threads, err := process.list("task")
	s.err = errors.Join(s.err, process.unlessExited(err))
	var read Process
	for _, path := range threads {
		thread := Process(path)
		if s.readMountsOf(thread) && (read == "" || hasOtherFiles(thread, read)) {
			s.readDescriptors(thread)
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
func (s *holderSearch) readMountsOf(thread Process) (running bool) {
	var stat unix.Stat_t
	if err := unix.Stat(thread.Path("ns/mnt"), &stat); err != nil {
		s.err = errors.Join(s.err, thread.unlessExited(err))
		return false
	}
	// A process that is chrooted shows only the mounts under its root.
	root, _ := os.Readlink(thread.Path("root"))
	if !slices.Contains(s.seen[stat.Ino], root) {
		s.readTable(table{process: thread})
		if thread.namespace("mnt") == stat.Ino {
			s.seen[stat.Ino] = append(s.seen[stat.Ino], root)
		}
	}
	return true
}

func (s *holderSearch) readTable(t table) {
	mounts, err := t.read()
	s.err = errors.Join(s.err, err)
	for _, mount := range mounts {
		holder := Holder{By: ByMount, Path: t.root() + mount.Path, table: t}
		if IsPin(mount.Path) {
			holder.By = ByLedger
		}
		if mount.kind == "net" {
			s.found[mount.Inode] = append(s.found[mount.Inode], holder)
		} else if mount.kind == "mnt" && t.process != "" {
			s.keep(mount.Inode, holder.Path)
		}
	}
}

func (s *holderSearch) keep(inode uint64, path string) {
	if there, _ := InodeAt(path); there == inode {
		s.kept[inode] = path
	}
}

func (s *holderSearch) readDescriptors(thread Process) {
	files, err := thread.list("fd")
	s.err = errors.Join(s.err, thread.unlessExited(err))
	for _, file := range files {
		// A plain stat would wait for a file server that is down.
		var stat unix.Statx_t
		err := unix.Statx(unix.AT_FDCWD, file, unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &stat)
		if err != nil || unix.Mkdev(stat.Dev_major, stat.Dev_minor) != namespaceDevice() {
			continue
		}
		holder := Holder{By: ByDescriptor, Path: file}
		switch kind := kindAt(file); {
		case kind == unix.CLONE_NEWNS:
			s.keep(stat.Ino, file)
		case kind == unix.CLONE_NEWNET && isOurDescriptor(thread, file):
			holder.By = ByLedger
			fallthrough
		case kind == unix.CLONE_NEWNET:
			s.found[stat.Ino] = append(s.found[stat.Ino], holder)
		}
	}
}

// kindAt returns the flag that makes a namespace of the kind at path, or -1.
func kindAt(path string) int {
	// The descriptor may have come to name a FIFO since.
	file, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1
	}
	defer unix.Close(file) //nolint:errcheck // It was only read.
	kind, _ := unix.IoctlRetInt(file, unix.NS_GET_NSTYPE)
	return kind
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

// HeldElsewhere returns, by inode, a path to each network namespace that another process has open or
// any mount table has, unless only the ledger keeps it and we have its pin. covered has those to which no path leads.
func HeldElsewhere() (held, covered map[uint64]string, err error) {
	held, covered = map[uint64]string{}, map[uint64]string{}
	found, err := findHolders()
	for inode, holders := range found {
		isPinHere := func(h Holder) bool { return h.By == ByLedger && h.table.process == Self }
		pinnedHere := slices.ContainsFunc(holders, isPinHere)
		for _, holder := range holders {
			switch id := (ID{Inode: inode}); {
			case held[inode] != "" || holder.By == ByLedger && pinnedHere:
			case Holds(holder.Path, id):
				held[inode] = holder.Path
				delete(covered, inode)
			case holder.By == ByMount && holder.holds(id):
				covered[inode] = holder.Path
			}
		}
	}
	return held, covered, err
}
