// Command noop is a plugin that does nothing, so that a benchmark sees only the
// cost of what calls it.
package main

import (
	"io"
	"os"
)

func main() {
	_, _ = io.Copy(io.Discard, os.Stdin)
	if os.Getenv("CNI_COMMAND") == "ADD" {
		_, _ = os.Stdout.WriteString(`{"cniVersion":"1.1.0"}`)
	}
}
