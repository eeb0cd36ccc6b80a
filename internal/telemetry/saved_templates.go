package telemetry

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/davit/davit/internal/fleet"
)

// These bound what the templates may unpack to: bytes, values, and the taints or resources of one.
const (
	maxTemplateJSON   = 8 << 20
	maxTemplateValues = 1 << 16
	maxTemplateList   = 256
)

// oversized counts values by their commas, before each of them takes a struct's worth of memory.
func oversized(plain []byte) bool {
	return len(plain) > maxTemplateJSON || bytes.Count(plain, []byte(",")) > maxTemplateValues
}

func hasLongList(t fleet.SavedTemplate) bool {
	return max(len(t.Taints), len(t.Allocatable.Extra), len(t.Capacity.Extra)) > maxTemplateList
}

// savedTemplates are compressed, since hundreds of groups repeat the same few dozen labels.
type savedTemplates struct {
	versioned
	Gzip []byte `json:"gzip"`
}

// encodeTemplates keeps those that matter most, which come first.
func encodeTemplates(templates fleet.SavedTemplates) (string, error) {
	templates.Groups = slices.DeleteFunc(slices.Clone(templates.Groups), hasLongList)
	for {
		plain, err := json.Marshal(templates)
		if err != nil {
			return "", err
		}
		var packed bytes.Buffer
		w := gzip.NewWriter(&packed)
		_, _ = w.Write(plain) // a buffer cannot fail
		_ = w.Close()
		text, err := json.Marshal(savedTemplates{current, packed.Bytes()})
		if len(text) <= maxTemplateBytes && !oversized(plain) {
			return string(text), err
		}
		templates.Groups = templates.Groups[:len(templates.Groups)*3/4]
	}
}

func decodeTemplates(text string) (fleet.SavedTemplates, error) {
	saved, err := decode[savedTemplates](templateAnnotation, text)
	if err != nil || text == "" {
		return fleet.SavedTemplates{}, err
	}
	templates, err := saved.unpack()
	if err != nil {
		return fleet.SavedTemplates{}, fmt.Errorf("annotation %s: %w", templateAnnotation, err)
	}
	return templates, nil
}

func (s savedTemplates) unpack() (templates fleet.SavedTemplates, err error) {
	r, err := gzip.NewReader(bytes.NewReader(s.Gzip))
	if err != nil {
		return templates, err
	}
	plain, err := io.ReadAll(io.LimitReader(r, maxTemplateJSON+1))
	if err != nil {
		return templates, err
	}
	if oversized(plain) {
		return templates, errors.New("it unpacks to more than davit ever saves")
	}
	if err := json.Unmarshal(plain, &templates); err != nil {
		return templates, err
	}
	if slices.ContainsFunc(templates.Groups, hasLongList) {
		return templates, fmt.Errorf("a template has more than %d taints or resources", maxTemplateList)
	}
	_, err = json.Marshal(templates) // some times can be read but not written back
	return templates, err
}
