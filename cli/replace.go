package cli

import (
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

type attributes struct {
	mode  fs.FileMode
	owner *syscall.Stat_t
}

// replaceFile gives path new content, atomically and durably. If lastCheck is
// set and fails, path is left as it was.
func replaceFile(path string, content io.Reader, with attributes, lastCheck func() error) (err error) {
	// In the same directory, where containerd notices a rename, and with an
	// ending that neither runtimes nor node_exporter read.
	draft, err := os.CreateTemp(filepath.Dir(path), ".cni-ledger-*.tmp")
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	defer func() {
		if err != nil {
			_ = os.Remove(draft.Name())
			err = fmt.Errorf("write %s: %w", path, err)
		}
	}()
	_, err = io.Copy(draft, content)
	if err == nil && with.owner != nil {
		err = draft.Chown(int(with.owner.Uid), int(with.owner.Gid))
	}
	if err = cmp.Or(err, draft.Chmod(with.mode), draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if lastCheck != nil {
		if err := lastCheck(); err != nil {
			return err
		}
	}
	if err := os.Rename(draft.Name(), path); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}
