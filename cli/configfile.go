package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"cni-ledger/cli/conflist"
	"cni-ledger/internal/netconf"
)

const stdinName = "-"

// A configFile is a file as it was read, and what it is to become.
type configFile struct {
	path     string
	original []byte
	conflist.Edit
}

func readConfig(path string) (data []byte, err error) {
	file := os.Stdin
	if path != stdinName {
		if file, err = os.Open(path); err != nil {
			return nil, err
		}
		defer file.Close()
	}
	data, err = io.ReadAll(io.LimitReader(file, netconf.MaxConfig+1))
	if len(data) > netconf.MaxConfig {
		return nil, fmt.Errorf("%s is larger than the limit of 4 MiB", path)
	}
	return data, err
}

func editorOf(path string) conflist.Editor { return conflist.Editor{Extension: filepath.Ext(path)} }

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
