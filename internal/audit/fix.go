package audit

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"cni-ledger/internal/residue"
)

// A fixer is one run of Fix.
type fixer struct {
	*Auditor
	// proven are the leaks that the first look found and did not keep, by item.
	proven map[string]Leak
	// failures are by item, or by the ID of a container whose DEL failed.
	failures map[string]error
}

// Fix gives back what has leaked. It returns what it has removed, and what is left.
func (a *Auditor) Fix(ctx context.Context) (fixed []Leak, left *Report, err error) {
	f := &fixer{Auditor: a, proven: map[string]Leak{}, failures: map[string]error{}}
	l, err := a.look()
	if err != nil {
		return nil, nil, err
	}
	for _, leak := range l.report.Leaks {
		if leak.Kept == "" {
			fixed, f.proven[leak.item.ID] = append(fixed, leak), leak
		}
	}
	if len(fixed) == 0 {
		return nil, l.report, nil
	}
	f.sendDels(ctx, l, fixed)

	// Each removal is followed by a new look, so that no verdict is old.
	l, err = a.look()
	for _, source := range residue.ByStage() {
		if err != nil {
			break
		}
		outcomes := l.listings[source].Remove(ctx, f.removable(l.report))
		maps.Copy(f.failures, outcomes)
		if len(outcomes) > 0 {
			l, err = a.look()
		}
	}
	if err != nil {
		return nil, nil, err
	}

	remaining := map[string]bool{}
	for i, leak := range l.report.Leaks {
		remaining[leak.item.ID] = true
		l.report.Leaks[i].Kept = cmp.Or(leak.Kept, f.whyLeft(leak))
	}
	return slices.DeleteFunc(fixed, func(leak Leak) bool { return remaining[leak.item.ID] }), l.report, nil
}

// removable accepts the leaks that no DEL will reach, and that are in no doubt.
func (f *fixer) removable(report *Report) func(residue.Item) bool {
	versions := map[string]string{}
	for _, leak := range report.Leaks {
		// The entry that proved a leak dead has gone with its DEL, but the proof stands.
		earlier := f.proven[leak.item.ID]
		proven := earlier.awaitsDel && earlier.item.Version == leak.item.Version
		if !leak.awaitsDel && (leak.Kept == "" || proven) {
			versions[leak.item.ID] = leak.item.Version
		}
	}
	return func(item residue.Item) bool {
		version, found := versions[item.ID]
		return found && version == item.Version
	}
}

func (f *fixer) whyLeft(leak Leak) string {
	if err := cmp.Or(f.failures[leak.item.ID], f.failures[leak.ContainerID]); err != nil {
		return err.Error()
	}
	if leak.awaitsDel {
		return "its DEL is held back, as something else of its container may be in use"
	}
	return "it has changed meanwhile; run this again"
}
