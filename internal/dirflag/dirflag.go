// Package dirflag lets the environment name the directories, so that the agent
// and every command that is run in its pod use the same ones.
package dirflag

import (
	"os"

	"github.com/spf13/pflag"
)

var variables = [...][2]string{
	{"bin-dir", "CNI_LEDGER_BIN_DIR"}, {"conf-dir", "CNI_LEDGER_CONF_DIR"}, {"data-dir", "CNI_LEDGER_DATA_DIR"}, {"run-dir", "CNI_LEDGER_RUN_DIR"},
}

// FromEnvironment sets each of those flags that exists and was not given.
func FromEnvironment(flags *pflag.FlagSet) error {
	for _, pair := range variables {
		if name, dir := pair[0], os.Getenv(pair[1]); dir != "" && flags.Lookup(name) != nil && !flags.Changed(name) {
			if err := flags.Set(name, dir); err != nil {
				return err
			}
		}
	}
	return nil
}
