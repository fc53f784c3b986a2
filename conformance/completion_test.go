package conformance

import (
	"bytes"
	"debug/elf"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"cni-ledger/conformance/node"
)

// typeInto starts an interactive shell on a terminal, loads the completions, and types a line that has tabs in it.
// The line is then run as the arguments of echo.
const typeInto = `
zmodload zsh/zpty
zpty shell "$1"
zpty -w shell "$2; echo load''ed"
zpty -r shell seen '*loaded*'
zpty -w shell "$3"$'\C-aecho complete""d: '
zpty -r shell seen $'*completed: *\n'
zpty -d shell
print -r -- "${seen##*completed: }"
`

func TestCompletionInShells(t *testing.T) {
	const bashCompletion = "/usr/share/bash-completion/bash_completion"
	if len(node.Glob(bashCompletion)) == 0 {
		t.Fatal("needs bash-completion")
	}
	for _, shell := range []string{"zsh", "fish"} {
		if _, err := exec.LookPath(shell); err != nil {
			t.Fatal("needs " + shell)
		}
	}
	each(t, map[string][2]string{
		"bash": {"bash --norc", "source " + bashCompletion + "; source <(cni-ledger completion bash)"},
		"zsh":  {"zsh -f", "bindkey -e; autoload compinit; compinit -u -D; source <(cni-ledger completion zsh)"},
		"fish": {"fish --no-config", "cni-ledger completion fish | source"},
	}, func(n *Node, shell [2]string) {
		n.Write(podsFile, "{}")
		for typed, want := range map[string]string{
			"list --state stu\t-o js\t":      "list --state stuck -o json",
			"aud\t--fi\t":                    "audit --fix",
			"--data-dir /x rel\t--ifn\t":     "--data-dir /x release --ifname",
			"comp\tz\t":                      "completion zsh",
			"wrap " + node.ConfDir + "/10\t": "wrap " + podsFile,
		} {
			cmd := exec.Command("zsh", "-fc", typeInto, "zsh", shell[0], shell[1], "cni-ledger "+typed)
			cmd.Env = []string{"PATH=" + node.BinDir + ":/usr/bin:/bin", "HOME=" + node.Scratch, "TERM=xterm"}
			n.Contains(n.OK(n.Exec(cmd)).Stdout, "cni-ledger "+want, "%q", typed)
		}
	})
}

// Cobra imports text/template. Once a template can run, the linker keeps every exported method,
// and each pod's call starts a much larger binary.
func TestNoTemplateIsLinked(t *testing.T) {
	binary, err := elf.Open(node.Built("cni-ledger"))
	require.NoError(t, err)
	defer binary.Close()
	names, err := binary.Section(".gopclntab").Data()
	require.NoError(t, err)
	require.True(t, bytes.Contains(names, []byte("cobra.(*Command).ExecuteC")), "found no function names")
	require.False(t, bytes.Contains(names, []byte("text/template.(*state).evalField")), "a template is linked")
}
