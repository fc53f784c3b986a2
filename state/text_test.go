package state

import "testing"

func TestPrintable(t *testing.T) {
	if got, want := Printable("a\x1b[2J\r\n\t\"é\"\u202e\x9b\u009b"), `a\x1b[2J\r\n\t"é"\u202e\x9b\u009b`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
