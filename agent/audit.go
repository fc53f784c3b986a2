package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"cni-ledger/internal/host"
	"cni-ledger/internal/metrics"
	"cni-ledger/state"
)

// keepAuditing audits the node at intervals, and when the install has changed. It fixes nothing.
func (a *agent) keepAuditing(ctx context.Context, f *findings) {
	if a.auditInterval == 0 {
		return
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-a.changed:
		case <-time.After(a.auditInterval):
		}
		tallies, err := a.audit(ctx)
		// A pod that was starting while the install changed has been missed.
		if a.adopts() && slices.ContainsFunc(tallies, func(t metrics.Tally) bool { return t.Protected < t.Live }) {
			_ = host.Do(a.nodeCommand(ctx, "adopt").Run) // It has said what failed.
			tallies, err = a.audit(ctx)
		}
		if err == nil {
			f.latest.Store(&audited{tallies, time.Now()})
		} else if ctx.Err() == nil {
			report("the audit failed: %v", err)
		}
	}
}

// adopts reports whether a pod's DEL would come to the ledger. Only a call shows that shims are in the path.
func (a *agent) adopts() bool {
	called := a.called.Swap(false)
	return a.settled.Load() && (a.mode == modeWrap || a.mode == modeShims && called)
}

// audit runs in a process of its own, which gives all its memory back.
func (a *agent) audit(ctx context.Context) (tallies []metrics.Tally, err error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := a.nodeCommand(ctx, "audit", "--counts")
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &stdout, &stderr, time.Second
	cmd.Env = append(cmd.Env, "GOGC=25", "GOMAXPROCS=1")
	// Finding leaks is exit status 1 too, so the output tells.
	if runErr := host.Do(cmd.Run); json.Unmarshal(stdout.Bytes(), &tallies) != nil {
		return nil, fmt.Errorf("%w: %s", errors.Join(runErr, ctx.Err()), strings.TrimSpace(stderr.String()))
	}
	return tallies, nil
}

type audited struct {
	tallies []metrics.Tally
	at      time.Time
}

// findings are the metrics of the latest audit. Before the first there are none, as 0 would be a guess.
type findings struct{ latest atomic.Pointer[audited] }

var (
	unprotectedMetric = prometheus.NewDesc(metrics.Prefix+"unprotected_attachments", "Live attachments that the ledger does not hold, at the latest audit.", []string{"network"}, nil)
	findingsMetric    = prometheus.NewDesc(metrics.Prefix+"audit_findings", "Leaks that the latest audit found.", []string{"network", "kind"}, nil)
	auditedMetric     = prometheus.NewDesc(metrics.Prefix+"audit_timestamp_seconds", "When the latest audit ended.", nil, nil)
)

func (*findings) Describe(chan<- *prometheus.Desc) {}

func (f *findings) Collect(out chan<- prometheus.Metric) {
	latest := f.latest.Load()
	if latest == nil {
		return
	}
	out <- prometheus.MustNewConstMetric(auditedMetric, prometheus.GaugeValue, float64(latest.at.Unix()))
	for _, tally := range latest.tallies {
		network := state.Printable(tally.Network)
		out <- prometheus.MustNewConstMetric(unprotectedMetric, prometheus.GaugeValue, float64(tally.Live-tally.Protected), network)
		for kind, count := range tally.Leaks {
			out <- prometheus.MustNewConstMetric(findingsMetric, prometheus.GaugeValue, float64(count), network, kind)
		}
	}
}
