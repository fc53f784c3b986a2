package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"cni-ledger/internal/netconf"
	"cni-ledger/state"
	"cni-ledger/state/pin"
)

// A doctor prints findings. Problems fail the command, and notes do not.
type doctor struct {
	*session
	problems int
	stores   []state.Store
}

func (d *doctor) problem(finding, advice string) {
	d.problems++
	say(d.stdout, "problem: %s", finding)
	say(d.stdout, "      -> %s", advice)
}

func (d *doctor) note(finding, advice string) {
	say(d.stdout, "note:    %s", finding)
	say(d.stdout, "      -> %s", advice)
}

func defineDoctor(flags *pflag.FlagSet) func(*session) error {
	n := defineNode(flags)
	return func(s *session) error {
		d := &doctor{session: s, stores: []state.Store{s.store}}
		if err := n.locate(); err != nil {
			d.problem(err.Error(), "until then, "+n.chosen)
		}
		d.checkKernel()
		d.checkConfigs(n, s.pluginPath(n))
		d.checkProtection(n)
		if finding := n.crampedDaemon(); finding != "" {
			d.note(finding, raiseDaemonMemory)
		}
		for _, d.store = range d.stores {
			d.checkDirectory("dataDir", d.store.DataDir)
			d.checkDirectory("runDir", d.store.RunDir)
			d.checkLedger()
		}
		if d.problems > 0 {
			return fmt.Errorf("problems found: %d", d.problems)
		}
		say(s.stdout, "No problems found.")
		return nil
	}
}

func (d *doctor) checkKernel() {
	var system unix.Utsname
	var major, minor int
	_ = unix.Uname(&system)
	release := unix.ByteSliceToString(system.Release[:])
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err == nil && (major < 4 || major == 4 && minor < 18) {
		d.problem("kernel "+release+" is older than 4.18", "upgrade the kernel")
	}
	if pin.BootID() == "" {
		d.problem("the kernel's boot ID cannot be read, so a reboot would go unnoticed", "mount /proc with /proc/sys readable")
	}
	netns, err := pin.NewStandIn()
	if err != nil {
		d.problem(err.Error(), "run as root, on a kernel with network namespaces")
		return
	}
	defer netns.Close()
	if netns.ID.Cookie == 0 {
		d.note("the kernel has no namespace cookies, so a teardown whose pin is lost gets an empty CNI_NETNS", "Linux 5.14 has them")
	}
}

func (d *doctor) checkDirectory(key, dir string) {
	err := state.CheckDir(dir)
	// The plugin creates what is missing.
	for errors.Is(err, fs.ErrNotExist) {
		dir = filepath.Dir(dir)
		_, err = os.Stat(dir)
	}
	if errors.Is(err, state.ErrUnsafe) {
		d.problem(key+" is unsafe: "+err.Error(), "until then every ADD is refused")
		return
	}
	if err == nil {
		err = probeWrite(dir)
	}
	if err != nil {
		d.problem(fmt.Sprintf("%s is not writable: %v", key, err), "free space there, or make it writable for root; until then every ADD is refused")
	}
}

func probeWrite(dir string) error {
	probe, err := os.CreateTemp(dir, ".cni-ledger-doctor-*")
	if err != nil {
		return err
	}
	_, err = probe.Write(make([]byte, 16<<10))
	return errors.Join(err, probe.Close(), os.Remove(probe.Name()))
}

func (d *doctor) checkLedger() {
	pins, pinsErr := d.store.Pins()
	records, unreadable, err := d.store.ReadAll()
	if err = errors.Join(err, pinsErr); err != nil {
		d.problem(err.Error(), "run as root")
		return
	}
	gc := "`" + d.suggest("gc") + "`"
	for _, err := range unreadable {
		if errors.Is(err, state.ErrNewer) {
			d.problem(err.Error(), "upgrade "+netconf.Type)
		} else {
			d.problem(err.Error(), "run "+gc+" to set it aside; its pod's DEL will work from the runtime's config")
		}
	}
	setAside, _ := d.store.SetAsidePaths()
	for _, path := range setAside {
		d.problem("a damaged record was set aside as "+path, "if its pod is gone, check that its address was freed; then delete the file")
	}
	for _, name := range pins {
		// Looked at anew, in the order of a teardown, so that one in flight is no finding.
		if _, err := os.Lstat(d.store.RecordPath(name)); errors.Is(err, fs.ErrNotExist) && d.store.HasPin(name) {
			d.problem("the pin "+d.store.PinPath(name)+" has no record", "once its pod is gone, run "+gc+" to release it")
		}
	}
	for _, rec := range records {
		d.checkRecord(rec)
	}
	switch {
	case len(records) == 0 || d.store.ReaperRuns():
	case slices.ContainsFunc(records, func(rec *state.Record) bool { return rec.Options.Reaper }):
		d.problem("there are records, but no reaper is running", "the next ADD or DEL starts one; until then run "+gc)
	default:
		d.note("there are records, and the reaper is turned off", "make sure that a timer runs "+gc)
	}
}

func (d *doctor) checkRecord(rec *state.Record) {
	show := "see `" + d.suggest("show", rec.ContainerID) + "`"
	switch {
	case rec.Damage != "":
		d.problem(fmt.Sprintf("the record of %s is damaged: %s", rec.Key, rec.Damage), "its DEL will use what is left; "+show)
	case rec.State == state.Stuck:
		d.problem(fmt.Sprintf("%s is stuck: %s", rec.Key, rec.LastError), show)
	case rec.OnlyWaits():
		d.note(fmt.Sprintf("the teardown of %s is held back: %s", rec.Key, rec.LastError), show)
	case rec.State == state.Removing && rec.LastError != "":
		d.problem(fmt.Sprintf("the teardown of %s is failing: %s", rec.Key, rec.LastError), show)
	case rec.State == state.Attached && !rec.Pinned() && !d.store.Busy(rec.Name()):
		d.problem(fmt.Sprintf("the record of %s has no pin", rec.Key), "if the pod is gone, run `"+d.suggest("gc")+"`; if it runs, restart it when convenient")
	}
}
