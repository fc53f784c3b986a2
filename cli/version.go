package cli

import (
	"strings"

	"github.com/spf13/pflag"

	"cni-ledger/internal/netconf"
	"cni-ledger/state"
)

// Set by the linker; see the Makefile.
var (
	version = "devel"
	commit  = "unknown"
)

func defineVersion(*pflag.FlagSet) func(*session) error {
	return func(s *session) error {
		say(s.stdout, "%s %s", netconf.Type, version)
		say(s.stdout, "commit: %s", commit)
		say(s.stdout, "CNI spec versions: %s", strings.Join(netconf.SpecVersions.SupportedVersions(), ", "))
		say(s.stdout, "record format: %d", state.Format)
		return nil
	}
}
