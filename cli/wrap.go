package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"github.com/spf13/pflag"

	"cni-ledger/cli/conflist"
	"cni-ledger/internal/ledger"
	"cni-ledger/internal/netconf"
)

// A configFile is a file as it was read, and what it is to become.
type configFile struct {
	path     string
	original []byte
	conflist.Edit
}

func readConfig(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, netconf.MaxConfig+1))
	if len(data) > netconf.MaxConfig {
		return nil, fmt.Errorf("%s is larger than the limit of 4 MiB", path)
	}
	return data, err
}

func editConfig(path string, edit func([]byte) (conflist.Edit, error)) (*configFile, error) {
	original, err := readConfig(path)
	if err != nil {
		return nil, err
	}
	file := &configFile{path: path, original: original}
	if file.Edit, err = edit(original); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return file, nil
}

// save writes the file if it has changed, through a symbolic link and with its mode and owner.
func (f *configFile) save() (changed bool, err error) {
	if bytes.Equal(f.Text, f.original) {
		return false, nil
	}
	target, err := filepath.EvalSymlinks(f.path)
	if err != nil {
		return false, err
	}
	info, err := os.Stat(target)
	if err != nil {
		return false, err
	}
	if !info.Mode().IsRegular() {
		return false, fmt.Errorf("%s is not a regular file", f.path)
	}
	owner, _ := info.Sys().(*syscall.Stat_t)
	return true, replaceFile(target, bytes.NewReader(f.Text), attributes{info.Mode(), owner}, func() error {
		now, err := readConfig(target)
		if err == nil && !bytes.Equal(now, f.original) {
			return errors.New("someone else changed it meanwhile; try again")
		}
		return err
	})
}

func (s *session) wrap(path string) (*configFile, error) {
	return editConfig(path, func(text []byte) (conflist.Edit, error) { return conflist.Wrap(text, s.store) })
}

func defineWrap(flags *pflag.FlagSet) func(*session) error {
	write := flags.BoolP("write", "w", false, "change the file instead of printing the result")
	return func(s *session) error {
		file, err := s.wrap(s.operand)
		switch {
		case err != nil:
		case *write:
			_, err = file.save()
		default:
			_, err = s.stdout.Write(file.Text)
		}
		return err
	}
}

func defineUnwrap(flags *pflag.FlagSet) func(*session) error {
	write := flags.BoolP("write", "w", false, "change the file, and drop the pins and records of the network's live pods with no DEL")
	return func(s *session) error {
		file, err := editConfig(s.operand, conflist.Unwrap)
		switch {
		case err != nil:
		case *write:
			err = s.leave(file)
		default:
			_, err = s.stdout.Write(file.Text)
		}
		return err
	}
}

// leave saves an unwrapped file and lets go of its pods, whose DEL will not
// reach us. The file comes first, so that no new pod follows.
func (s *session) leave(file *configFile) error {
	if file.BecameList && filepath.Ext(file.path) != ".conflist" {
		return fmt.Errorf("%s has several delegates, which only a .conflist can hold without the ledger; "+
			"save the output of `%s unwrap` as one, then run `unwrap -w` on that", file.path, netconf.Type)
	}
	changed, err := file.save()
	if err != nil {
		return err
	}
	if changed {
		say(s.stdout, "unwrapped %s", file.path)
	}
	for _, network := range file.Networks {
		store := s.store
		if network.Entry != nil && !s.flags.Changed("data-dir") {
			store.DataDir = network.Entry.Store.DataDir
		}
		if network.Entry != nil && !s.flags.Changed("run-dir") {
			store.RunDir = network.Entry.Store.RunDir
		}
		dropped, failure := ledger.New(store, ledger.Operator, printableWriter{s.stderr}).Disown(context.Background(), network.Name)
		if dropped > 0 {
			say(s.stdout, "let go of %d live attachments on network %s", dropped, network.Name)
		}
		// Someone who only edits a file need not be allowed to read the ledger.
		if !errors.Is(failure, os.ErrPermission) {
			err = errors.Join(err, failure)
		} else {
			say(s.stderr, "%s: warning: if this is the node, run it again as root: %v", netconf.Type, failure)
		}
	}
	return err
}
