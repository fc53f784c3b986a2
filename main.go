// Command cni-ledger is a CNI plugin that runs other plugins as a transaction,
// and the tool that inspects and repairs what it recorded.
package main

import (
	"os"

	"cni-ledger/cli"
	_ "cni-ledger/internal/frugal" // For its effect on memory.
	"cni-ledger/plugin"
)

func main() {
	if os.Getenv("CNI_COMMAND") != "" {
		os.Exit(plugin.Main())
	}
	os.Exit(cli.Main(os.Args[1:], os.Stdout, os.Stderr))
}
