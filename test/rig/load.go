package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	yamlv3 "go.yaml.in/yaml/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

// document is one document of a YAML file.
type document struct {
	metav1.PartialObjectMetadata
	// place is FILE:LINE.
	place string
	text  []byte
}

func (d document) wrap(err error) error {
	if d.Name == "" {
		return fmt.Errorf("%s: %s: %w", d.place, d.Kind, err)
	}
	return fmt.Errorf("%s: %s %s: %w", d.place, d.Kind, d.Name, err)
}

// loadScenario reads a scenario, and then the documents of the file extra unless that is "".
func loadScenario(path, extra string) (*scenario, error) {
	documents, err := readDocuments(path)
	if err != nil {
		return nil, err
	}
	isScenario := func(d document) bool { return d.Kind == "Scenario" }
	head := slices.IndexFunc(documents, isScenario)
	if head < 0 {
		return nil, fmt.Errorf("%s: no document is of kind Scenario", path)
	}
	if extra != "" {
		more, err := readDocuments(extra)
		if err != nil {
			return nil, err
		}
		documents = append(documents, more...)
	}
	s := defaultScenario(filepath.Base(path))
	for i, d := range documents {
		if first := slices.IndexFunc(documents, d.sameObject); first < i {
			return nil, d.wrap(fmt.Errorf("it is already defined at %s", documents[first].place))
		}
		if err := s.add(d); err != nil {
			return nil, d.wrap(err)
		}
	}
	if err := s.validate(); err != nil {
		return nil, documents[head].wrap(err)
	}
	for _, o := range s.objects {
		if err := s.validateNodes(o.placeOn); err != nil {
			return nil, o.wrap(err)
		}
	}
	return s, nil
}

func (d document) sameObject(other document) bool {
	return d.TypeMeta == other.TypeMeta && d.Name == other.Name && d.namespace() == other.namespace()
}

func (d document) namespace() string {
	if d.Namespace == "" {
		return metav1.NamespaceDefault
	}
	return d.Namespace
}

func (s *scenario) add(d document) error {
	switch {
	case d.Kind == "Scenario":
		return yaml.UnmarshalStrict(d.text, s)
	case d.Name == "":
		return errors.New("metadata.name is missing")
	case d.Kind == "NodeGroup":
		g, err := parseGroup(d)
		s.groups = append(s.groups, g)
		return err
	}
	o, err := parseObject(d, s.objects)
	s.objects = append(s.objects, o)
	return err
}

func readDocuments(path string) (documents []document, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	decoder := yamlv3.NewDecoder(file)
	for {
		var node yamlv3.Node
		err := decoder.Decode(&node)
		if errors.Is(err, io.EOF) {
			return documents, nil
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		root := node.Content[0]
		if root.Tag == "!!null" {
			continue
		}
		d := document{place: fmt.Sprintf("%s:%d", path, root.Line)}
		if err := d.read(root); err != nil {
			return nil, fmt.Errorf("%s: %w", d.place, err)
		}
		documents = append(documents, d)
	}
}

func (d *document) read(root *yamlv3.Node) (err error) {
	if d.text, err = yamlv3.Marshal(root); err != nil {
		return err
	}
	if err := yaml.Unmarshal(d.text, &d.PartialObjectMetadata); err != nil {
		return err
	}
	if d.Kind == "" {
		return errors.New("the document has no kind")
	}
	return nil
}
