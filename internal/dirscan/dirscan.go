// Package dirscan lists a directory without allocating. In a new process, the
// fresh memory for a thousand names costs more than reading them.
package dirscan

import (
	"bytes"
	"encoding/binary"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Each calls do with each name in dir, which is valid only during that call.
func Each(dir string, do func(name []byte)) error {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return &os.PathError{Op: "open", Path: dir, Err: err}
	}
	defer unix.Close(fd)
	const lengthAt, nameAt = unsafe.Offsetof(unix.Dirent{}.Reclen), unsafe.Offsetof(unix.Dirent{}.Name)
	for buffer := make([]byte, 8<<10); ; {
		size, err := unix.Getdents(fd, buffer)
		if err != nil {
			return &os.PathError{Op: "list", Path: dir, Err: err}
		} else if size == 0 {
			return nil
		}
		for rest := buffer[:size]; len(rest) > 0; rest = rest[binary.NativeEndian.Uint16(rest[lengthAt:]):] {
			if name, _, _ := bytes.Cut(rest[nameAt:], []byte{0}); string(name) != "." && string(name) != ".." {
				do(name)
			}
		}
	}
}
