package telemetry

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"

	"github.com/davit/davit/internal/fleet"
)

// maxTemplateJSON bounds what the templates may unpack to.
const maxTemplateJSON = 8 << 20

// savedTemplates are compressed, since hundreds of groups repeat the same few dozen labels.
type savedTemplates struct {
	versioned
	Gzip []byte `json:"gzip"`
}

// encodeTemplates keeps those that matter most, which come first.
func encodeTemplates(templates fleet.SavedTemplates) (string, error) {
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
		if len(text) <= maxTemplateBytes && len(plain) <= maxTemplateJSON {
			return string(text), err
		}
		templates.Groups = templates.Groups[:len(templates.Groups)*3/4]
	}
}

func decodeTemplates(text string) (fleet.SavedTemplates, error) {
	var templates fleet.SavedTemplates
	saved, err := decode[savedTemplates](templateAnnotation, text)
	if err != nil || text == "" {
		return templates, err
	}
	r, err := gzip.NewReader(bytes.NewReader(saved.Gzip))
	if err == nil {
		err = json.NewDecoder(io.LimitReader(r, maxTemplateJSON)).Decode(&templates)
	}
	if err == nil {
		_, err = json.Marshal(templates) // some times can be read but not written back
	}
	if err != nil {
		return fleet.SavedTemplates{}, fmt.Errorf("annotation %s: %w", templateAnnotation, err)
	}
	return templates, nil
}
