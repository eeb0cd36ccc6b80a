package history

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

const (
	// key is in the status ConfigMap's binaryData, and asideKey keeps a history that could not be read.
	key, asideKey = "history.json.gz", "history.unreadable"
	// version changes only if an older release would misread the document. New fields and kinds need none.
	version = 1
	// maxBytes is small because the ConfigMap is written whole at every scan.
	maxBytes = 32 << 10
	// maxJSON and maxEntries bound what it may unpack to.
	maxJSON, maxEntries = 8 << 20, 1 << 15
)

type document struct {
	Version int `json:"version"`
	*History
}

// In reports whether a ConfigMap holds a history, be it empty.
func In(status *corev1.ConfigMap) bool { return len(status.BinaryData[key]) > 0 }

// Read returns the history in a status ConfigMap, which may have none.
func Read(status *corev1.ConfigMap) (History, error) {
	if !In(status) {
		return History{}, nil
	}
	h, err := decode(status.BinaryData[key])
	if err != nil {
		return History{}, fmt.Errorf("ConfigMap %s/%s: binaryData[%q]: %w", status.Namespace, status.Name, key, err)
	}
	return h, nil
}

func decode(data []byte) (h History, err error) {
	unpacked, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return h, err
	}
	plain, err := io.ReadAll(io.LimitReader(unpacked, maxJSON+1))
	if err != nil {
		return h, err
	}
	if len(plain) > maxJSON || bytes.Count(plain, []byte("},")) > maxEntries {
		return h, errors.New("it unpacks to more than davit ever saves")
	}
	d := document{History: &h}
	err = json.Unmarshal(plain, &d)
	if d.Version != version && (err == nil || d.Version != 0) {
		return h, fmt.Errorf("it has version %d, and this davit reads version %d", d.Version, version)
	}
	if err == nil {
		_, err = json.Marshal(h) // some times can be read but not written back
	}
	return h, err
}

// storage belongs to the one goroutine that loads and stores.
type storage struct {
	loaded     bool
	unreadable []byte
	// data is the encoding of encoded.
	encoded *History
	data    []byte
}

// Load takes in what earlier leaders recorded. Only the first call does anything. A history that
// cannot be read is reported, and is set aside by Store.
func (r *Recorder) Load(status *corev1.ConfigMap) error {
	if r.loaded {
		return nil
	}
	r.loaded = true
	h, err := Read(status)
	if err != nil {
		r.unreadable = status.BinaryData[key]
		return fmt.Errorf("%w; it is kept as %s", err, asideKey)
	}
	earlier := make([]*record, len(h.Entries))
	for i, e := range h.Entries {
		earlier[i] = &record{Entry: e}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.records, r.snapshot = slices.Concat(earlier, r.records), nil
	r.dropped, r.checked = cmp.Or(r.dropped, h.Dropped), cmp.Or(r.checked, h.Checked)
	return nil
}

// Store puts the history in a status ConfigMap that has just been read, and never over one that
// it has not loaded. An error leaves the ConfigMap fit to write.
func (r *Recorder) Store(status *corev1.ConfigMap) error {
	loadErr := r.Load(status)
	select {
	case <-r.news:
	default:
	}
	if err := r.encode(); err != nil {
		return err
	}
	if status.BinaryData == nil {
		status.BinaryData = map[string][]byte{}
	}
	if len(r.unreadable) > 0 && bytes.Equal(status.BinaryData[key], r.unreadable) {
		status.BinaryData[asideKey] = r.unreadable
	}
	status.BinaryData[key] = r.data
	return loadErr
}

// encode does nothing while nothing changes. What does not fit is dropped from memory too, so that
// the page and the command agree.
func (r *Recorder) encode() error {
	for h := r.History(); h != r.encoded; h = r.History() {
		var packed bytes.Buffer
		w := gzip.NewWriter(&packed)
		if err := errors.Join(json.NewEncoder(w).Encode(document{version, h}), w.Close()); err != nil {
			return err
		}
		if packed.Len() <= maxBytes {
			r.encoded, r.data = h, packed.Bytes()
			return nil
		}
		// A little more than is needed, so that the next few entries fit at the first try.
		r.mu.Lock()
		r.trim(int(0.95 * float64(r.weight()) * maxBytes / float64(packed.Len())))
		r.mu.Unlock()
	}
	return nil
}
