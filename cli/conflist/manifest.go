package conflist

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const definitionKind = "NetworkAttachmentDefinition"

// A definition is a NetworkAttachmentDefinition in a manifest.
type definition struct {
	name   string
	config *yaml.Node
}

// editManifest edits each definition in a YAML or JSON manifest.
func editManifest(source string, apply change) (Edit, error) {
	definitions, err := findDefinitions(source)
	if err != nil {
		return Edit{}, err
	}
	var result Edit
	wanted := make([]string, len(definitions))
	// From the end, so that the places of the others stay valid.
	for i, d := range slices.Backward(definitions) {
		c, err := parseChain(d.config.Value)
		if err == nil {
			wanted[i], err = apply(c)
		}
		if err == nil && wanted[i] != d.config.Value {
			source, err = d.rewrite(source, wanted[i], apply)
		}
		if err != nil {
			return Edit{}, fmt.Errorf("in the spec.config of %s, which starts on line %d: %w", d.name, d.config.Line, err)
		}
		network := c.network()
		network.Name = cmp.Or(network.Name, d.name) // As Multus does.
		result.Networks = slices.Insert(result.Networks, 0, network)
	}

	edited, _ := findDefinitions(source)
	for i, d := range definitions {
		if len(edited) != len(definitions) || compact(edited[i].config.Value) != compact(wanted[i]) {
			return Edit{}, fmt.Errorf("line %d: %w", d.config.Line, errStyle)
		}
	}
	result.Text = []byte(source)
	return result, nil
}

var errStyle = errors.New(`spec.config cannot be edited in this YAML style; write it as a block, after "config: |"`)

func compact(text string) string {
	var compacted bytes.Buffer
	if json.Compact(&compacted, []byte(text)) != nil {
		return text
	}
	return compacted.String()
}

func findDefinitions(source string) (found []definition, err error) {
	for decoder := yaml.NewDecoder(strings.NewReader(source)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		for _, object := range slices.Concat(document.Content, field(document.Content[0], "items").Content) {
			if field(object, "kind").Value != definitionKind {
				continue
			}
			d := definition{field(field(object, "metadata"), "name").Value, field(field(object, "spec"), "config")}
			if d.config.Kind != yaml.ScalarNode || strings.TrimSpace(d.config.Value) == "" {
				return nil, fmt.Errorf("line %d: %s has no JSON string in spec.config; if it names a file on the node, edit that", object.Line, d.name)
			}
			found = append(found, d)
		}
	}
	if len(found) == 0 {
		return nil, errors.New("the file is neither a JSON network config nor a " + definitionKind)
	}
	return found, nil
}

// field returns an empty node for a missing key.
func field(mapping *yaml.Node, key string) *yaml.Node {
	for i := 0; mapping.Kind == yaml.MappingNode && i+1 < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			return mapping.Content[i+1]
		}
	}
	return new(yaml.Node)
}

// rewrite puts a new config in the place of the definition's.
func (d definition) rewrite(source, config string, apply change) (string, error) {
	start := offsetOf(source, d.config.Line, d.config.Column)
	if d.config.Style&yaml.DoubleQuotedStyle != 0 {
		start += max(0, strings.IndexByte(source[start:], '"'))
		for end := start + 1; end < len(source); end++ {
			switch source[end] {
			case '\\':
				end++
			case '"':
				return source[:start] + quote(config) + source[end+1:], nil
			}
		}
		return "", errStyle
	}

	// In the other styles the file's own text is JSON, only indented further.
	if d.config.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0 {
		start = offsetOf(source, d.config.Line+1, 1)
	}
	start += max(0, strings.IndexByte(source[start:], '{'))
	var raw json.RawMessage
	if json.NewDecoder(strings.NewReader(source[start:])).Decode(&raw) != nil {
		// kubectl folds long lines, even inside JSON strings.
		return d.requote(source, config)
	}
	c, err := parseChain(string(raw))
	if err != nil {
		return "", errStyle
	}
	edited, err := apply(c)
	return source[:start] + edited + source[start+len(raw):], err
}

// requote replaces a single-quoted config by a double-quoted one.
func (d definition) requote(source, config string) (string, error) {
	start := offsetOf(source, d.config.Line, d.config.Column)
	if !strings.HasPrefix(source[start:], "'") {
		return "", errStyle
	}
	length := strings.IndexByte(strings.ReplaceAll(source[start+1:], "''", "__"), '\'')
	return source[:start] + quote(config) + source[start+length+2:], nil
}

func offsetOf(source string, line, column int) (offset int) {
	for text := range strings.Lines(source) {
		if line--; line == 0 {
			characters := []rune(text)
			return min(len(source), offset+len(string(characters[:min(column-1, len(characters))])))
		}
		offset += len(text)
	}
	return offset
}
