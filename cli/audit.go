package cli

import (
	"context"
	"time"

	"github.com/spf13/pflag"

	"cni-ledger/internal/audit"
	"cni-ledger/internal/console"
	"cni-ledger/internal/netconf"
)

func defineAudit(flags *pflag.FlagSet) action {
	fix := flags.Bool("fix", false, "give back what has leaked")
	minAge := flags.Duration("min-age", 5*time.Minute, "spare whatever is younger")
	counts := flags.Bool("counts", false, "print only each network's numbers, as JSON")
	defineRestarted(flags)
	defineFormat(flags)
	defineDirs(flags)
	return func(s *session) error {
		if *minAge < 0 {
			return usagef("--min-age must not be negative")
		}
		auditor := audit.New(s.installer(), *minAge)
		var fixed []audit.Leak
		var report *audit.Report
		var err error
		if *fix {
			s.noteRestarted()
			fixed, report, err = auditor.Fix(context.Background())
		} else {
			report, err = auditor.Run()
		}
		if err != nil {
			return err
		}
		switch {
		case *counts:
			err = s.printJSON(report.Tallies())
		case s.asJSON:
			err = s.printJSON(append([]audit.Leak{}, report.Leaks...))
			for _, item := range report.Unchecked {
				console.Say(s.stderr, "%s: not checked: %s", netconf.Type, item.Text)
			}
		default:
			s.printAudit(report, fixed, *fix)
		}
		if err == nil && len(report.Leaks) > 0 {
			return errReported
		}
		return err
	}
}
