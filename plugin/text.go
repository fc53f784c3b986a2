package plugin

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Printable escapes whatever could move a terminal's cursor, reorder its text
// or start a new line in a log.
func Printable(text string) string {
	var safe strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if unicode.IsPrint(r) && r != utf8.RuneError {
			safe.WriteString(text[:size])
		} else {
			safe.WriteString(strings.Trim(strconv.Quote(text[:size]), `"`))
		}
		text = text[size:]
	}
	return safe.String()
}
