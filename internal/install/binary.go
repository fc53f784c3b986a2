package install

import (
	"bytes"
	"crypto/sha256"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"cni-ledger/internal/netconf"
	"cni-ledger/internal/node/kernel"
)

func (s *Session) binary() string { return filepath.Join(s.BinDir, netconf.Type) }

func (s *Session) placeBinary() error {
	const self = kernel.OwnBinary
	ours, err := os.Open(self)
	if err != nil {
		return err
	}
	defer ours.Close()
	sum := checksum(self)
	if sum != nil && bytes.Equal(sum, checksum(s.binary())) && syscall.Access(s.binary(), 1) == nil {
		s.say("%s is up to date", s.binary())
		return nil
	}
	if err := os.MkdirAll(s.BinDir, 0o755); err != nil {
		return err
	}
	if err := WriteFile(s.binary(), ours, 0o755); err != nil {
		return err
	}
	s.say("installed %s", s.binary())
	return nil
}

// checksum returns nil for a file that cannot be read.
func checksum(path string) []byte {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return nil
	}
	return hash.Sum(nil)
}
