package conformance

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"cni-ledger/conformance/fault"
	"cni-ledger/conformance/node"
)

var (
	lifecycles = flag.Int("lifecycles", 200, "pod lifecycles in TestSoak")
	soakSeed   = flag.Uint64("soak-seed", 1, "seed of TestSoak's choices")
)

const soakWorkers = 32

type soak struct {
	n                          *Node
	kills, faults, lost, harms atomic.Int64
	// pending holds the fault for the next call of "containerID VERB".
	pending sync.Map
}

// statusKiB returns a memory figure of a process, such as VmRSS.
func statusKiB(pid int, field string) int {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	match := regexp.MustCompile(field + `:\s+(\d+)`).FindSubmatch(status)
	if match == nil {
		return 0
	}
	size, _ := strconv.Atoi(string(match[1]))
	return size
}

func (s *soak) verify(pod Pod) {
	address := pod.Address()
	var owner []byte
	for _, path := range node.Glob("/var/lib/cni/networks/*/" + address) {
		owner, _ = os.ReadFile(path)
	}
	if address == "" || !strings.HasPrefix(string(owner), pod.ID+"\r") {
		s.harms.Add(1)
		fmt.Printf("harmed: %s has address %q, leased to %q\n", pod.ID, address, owner)
	}
}

// call makes one call, perhaps with a fault or a kill, and reports whether it succeeded.
func (s *soak) call(random *rand.Rand, verb, config string, pod Pod) bool {
	if random.IntN(10) == 0 {
		s.faults.Add(1)
		s.pending.Store(pod.ID+" "+verb, []Fault{broken, {Script: "kill -SEGV $$"}, {Script: "echo nonsense; exit 3"}}[random.IntN(3)])
	}
	process := s.n.Begin(verb, config, pod)
	if random.IntN(8) == 0 {
		// Anywhere from the first instructions to the end of a call on a loaded node.
		select {
		case <-process.Done():
		case <-time.After(time.Duration(random.Int64N(int64(4 * time.Millisecond << random.IntN(10))))):
			s.kills.Add(1)
			process.Kill()
		}
	}
	return process.Wait().Exit == 0
}

func (s *soak) lifecycle(number int, device string) {
	random := rand.New(rand.NewPCG(*soakSeed, uint64(number)))
	pod, chain := s.n.Pod(fmt.Sprint("pod", number)), []string{soakBridge, noopA}
	options := keys{"orphanGrace": "1s"}
	switch random.IntN(10) {
	case 0:
		chain = []string{with(soakBridge, keys{"ipMasq": true}), noopA, portmap}
	case 1:
		// Its last pod may be dead and still have it, which deviceID settles.
		chain, options["name"], options["deviceID"] = []string{hostDevice(device), noopA}, "devices", device
	}
	config := entry(options, chain...)
	added := s.call(random, "ADD", config, pod)
	if !added && random.IntN(2) == 0 {
		added = s.call(random, "ADD", config, pod)
	}
	if added {
		s.verify(pod)
	}
	switch random.IntN(8) {
	case 0:
		s.lost.Add(1)
	case 1:
		pod.Remove()
		fallthrough
	default:
		s.call(random, "DEL", config, pod)
	}
	pod.Remove()
}

var soakBridge = strings.Replace(bridge, "/24", "/16", 1)

func TestSoak(t *testing.T) {
	// Not in parallel: it would starve the other tests.
	reports := node.Reports(t, func(n *Node) {
		s := &soak{n: n}
		n.StopRecording()
		for _, verb := range []string{"ADD", "DEL"} {
			n.On("noop-a", verb, func(call fault.Call) (injected Fault) {
				if pending, found := s.pending.LoadAndDelete(call.ContainerID + " " + call.Verb); found {
					injected = pending.(Fault)
				}
				return injected
			})
		}
		steady := entry(keys{"orphanGrace": "0s"}, soakBridge)
		var residents []Pod
		for i := range 8 {
			residents = append(residents, n.Pod(fmt.Sprint("resident", i)), n.PausedPod(fmt.Sprint("paused", i)))
		}
		for _, pod := range residents {
			n.OK(n.Call("ADD", steady, pod))
		}

		var next atomic.Int64
		var workers sync.WaitGroup
		var memory []string
		var sampling sync.Mutex
		for worker := range soakWorkers {
			device := fmt.Sprint("vf", worker)
			n.Device(device)
			workers.Go(func() {
				for number := int(next.Add(1)); number <= *lifecycles; number = int(next.Add(1)) {
					s.lifecycle(number, device)
					s.verify(residents[number%len(residents)])
					if reapers := node.Reapers(); number%max(1, *lifecycles/5) == 0 && len(reapers) > 0 {
						sampling.Lock()
						memory = append(memory, fmt.Sprintf("%.1f", float64(statusKiB(reapers[0], "VmRSS"))/1024))
						sampling.Unlock()
					}
				}
			})
		}
		workers.Wait()
		n.Heal()

		// Only the reaper cleans up, and it may go on for as long as it gets anywhere.
		for left := len(node.Records()); left > len(residents); left = len(node.Records()) {
			n.Await("the reaper makes progress", func() bool { return len(node.Records()) < left })
		}
		atRest := float64(statusKiB(node.Reapers()[0], "VmRSS")) / 1024
		for _, pod := range residents {
			n.Alive(pod)
			n.OK(n.Call("DEL", steady, pod))
		}
		n.Zero(s.harms.Load(), "live pods harmed")
		n.Clean()
		n.Report("%d lifecycles, %d at a time, beside %d long-lived pods: %d kills, %d faults, %d DELs never sent; %d leaks, %d live pods harmed",
			*lifecycles, soakWorkers, len(residents), s.kills.Load(), s.faults.Load(), s.lost.Load(), len(n.Leaks()), s.harms.Load())
		n.Report("the reaper's memory at each fifth, in MiB: %s; at the end: %.1f", strings.Join(memory, " "), atRest)
	})
	fmt.Println(strings.Join(reports, "\n"))
}
