package manifest

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	stdinPath = "-"
	stdinName = "standard input"
)

var errInputTooLarge = fmt.Errorf("the input is larger than the limit of %d GiB", maxInputBytes>>30)

// listFiles replaces folders by the files in them, and drops paths that were given twice.
func listFiles(paths []string) ([]string, error) {
	var files []string
	for _, path := range paths {
		if info, err := os.Stat(path); path == stdinPath || err != nil || !info.IsDir() {
			files = append(files, path)
			continue
		}
		found, err := listFolder(path, nil)
		if err != nil {
			return nil, err
		}
		if len(found) == 0 {
			return nil, Place{File: path}.fault("the folder holds no .yaml, .yml or .json file")
		}
		files = append(files, found...)
	}
	seen := map[string]bool{}
	return slices.DeleteFunc(files, func(path string) bool {
		path = filepath.Clean(path)
		again := seen[path]
		seen[path] = true
		return again
	}), nil
}

// listFolder follows links, but not back into a folder above. It leaves out hidden entries, which
// hold version control's data and the second copy of a mounted ConfigMap.
func listFolder(folder string, above []fs.FileInfo) ([]string, error) {
	self, err := os.Stat(folder)
	if err != nil {
		return nil, fileError(folder, err)
	}
	if slices.ContainsFunc(above, func(parent fs.FileInfo) bool { return os.SameFile(parent, self) }) {
		return nil, nil
	}
	children, err := os.ReadDir(folder)
	if err != nil {
		return nil, fileError(folder, err)
	}
	var files []string
	for _, child := range children {
		path := filepath.Join(folder, child.Name())
		info, err := os.Stat(path)
		switch {
		case strings.HasPrefix(child.Name(), "."):
		case err == nil && info.IsDir():
			found, err := listFolder(path, append(above, self))
			if err != nil {
				return nil, err
			}
			files = append(files, found...)
		case isManifestName(child.Name()) && (err != nil || info.Mode().IsRegular()):
			files = append(files, path) // Opening a broken link reports it.
		}
	}
	return files, nil
}

func isManifestName(name string) bool {
	extension := filepath.Ext(strings.TrimSuffix(strings.ToLower(name), ".gz"))
	return extension == ".yaml" || extension == ".yml" || extension == ".json"
}

func fileError(path string, err error) *Error {
	if onPath, ok := errors.AsType[*fs.PathError](err); ok {
		err = onPath.Err
	}
	return &Error{Place: Place{File: path}, Err: err}
}

func (r *reader) readFile(path string, stdin io.Reader) error {
	if path == stdinPath {
		if stdin == nil {
			return Place{File: stdinName}.fault("cannot be read here; give a file")
		}
		return r.readStream(stdinName, stdin)
	}
	file, err := os.Open(path)
	if err != nil {
		return fileError(path, err)
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.Size() > r.bytesLeft {
		return fileError(path, errInputTooLarge)
	}
	return r.readStream(path, file)
}

// meter enforces the limit on the input's size. It ends the stream at the first error and keeps
// that, so that those who read from it need only look for the end.
type meter struct {
	source io.Reader
	left   *int64
	err    error
}

func (m *meter) Read(p []byte) (int, error) {
	if m.err != nil {
		return 0, io.EOF
	}
	n, err := m.source.Read(p)
	if *m.left -= int64(n); *m.left < 0 {
		err = errInputTooLarge
	}
	m.err = err
	return n, nil
}

// failure is why the stream ended early, if it did.
func (m *meter) failure() error {
	switch {
	case errors.Is(m.err, io.EOF):
		return nil
	case errors.Is(m.err, io.ErrUnexpectedEOF):
		return errors.New("the compressed data is cut short")
	}
	return m.err
}
