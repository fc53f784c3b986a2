// Package console prints for an operator. Names and errors come from pods and
// plugins, so it escapes whatever a terminal would act on.
package console

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"cni-ledger/internal/netconf"
	"cni-ledger/state"
)

// Say prints one line, whatever characters its arguments contain.
func Say(out io.Writer, format string, args ...any) {
	_, _ = fmt.Fprintln(out, state.Printable(fmt.Sprintf(format, args...)))
}

// Warn is Say for a warning.
func Warn(out io.Writer, format string, args ...any) {
	Say(out, "%s: warning: %s", netconf.Type, fmt.Sprintf(format, args...))
}

// Lines passes text on line by line, as Say does.
type Lines struct{ To io.Writer }

func (w Lines) Write(text []byte) (int, error) {
	for line := range strings.Lines(string(text)) {
		Say(w.To, "%s", strings.TrimSuffix(line, "\n"))
	}
	return len(text), nil
}

// Count returns a number with its noun.
func Count(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprint(n, " ", many)
}

// ShellWord quotes a word for a command that we suggest.
func ShellWord(word string) string {
	if strings.Trim(strings.ToLower(word), "abcdefghijklmnopqrstuvwxyz0123456789_./-") == "" {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// Suggest returns a command line that acts on a ledger.
func Suggest(store state.Store, words ...string) string {
	if store.DataDir != state.DefaultDataDir {
		words = append(words, "--data-dir", store.DataDir)
	}
	if store.RunDir != state.DefaultRunDir {
		words = append(words, "--run-dir", store.RunDir)
	}
	line := netconf.Type
	for _, word := range words {
		line += " " + ShellWord(word)
	}
	return line
}

// Records returns a ledger's readable records, oldest first, and warns of the others.
func Records(store state.Store, stderr io.Writer) ([]*state.Record, error) {
	records, unreadable, err := store.ReadAll()
	for _, problem := range unreadable {
		Warn(stderr, "%v", problem)
	}
	for _, rec := range records {
		if rec.Damage != "" {
			Warn(stderr, "%s: damaged record: %s", store.RecordPath(rec.Name()), rec.Damage)
		}
	}
	slices.SortStableFunc(records, func(a, b *state.Record) int { return a.Created.Compare(b.Created) })
	return records, err
}
