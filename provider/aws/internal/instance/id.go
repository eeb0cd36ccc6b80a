// Package instance names EC2 instances and looks them up in batches.
package instance

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// ErrNotEC2 marks a Fargate or hybrid node, which has no instance behind it.
var ErrNotEC2 = errors.New("not an EC2 instance")

var instanceID = regexp.MustCompile(`^i-[0-9a-f]+$`)

// ID is a parsed provider id.
type ID struct {
	// Zone is empty in the short forms.
	Zone     string
	Instance string
}

// String is the form that is written to Nodes.
func (id ID) String() string {
	return "aws:///" + id.Zone + "/" + id.Instance
}

// ParseID reads aws:///<zone>/<id>, aws:////<id>, aws:///<id> or a bare id, in any case.
func ParseID(providerID string) (ID, error) {
	lower := strings.ToLower(providerID)
	if strings.HasPrefix(lower, "eks-hybrid://") {
		return ID{}, fmt.Errorf("%q is %w", providerID, ErrNotEC2)
	}
	path, hasScheme := strings.CutPrefix(lower, "aws://")
	parts := strings.FieldsFunc(path, func(r rune) bool { return r == '/' })
	if len(parts) > 0 && (hasScheme || parts[0] == lower) {
		last := parts[len(parts)-1]
		switch {
		case strings.HasPrefix(last, "fargate-"):
			return ID{}, fmt.Errorf("%q is %w", providerID, ErrNotEC2)
		case !instanceID.MatchString(last):
		case len(parts) == 1:
			return ID{Instance: last}, nil
		case len(parts) == 2:
			return ID{Zone: parts[0], Instance: last}, nil
		}
	}
	return ID{}, fmt.Errorf("provider id %q is not of the form aws:///<zone>/<instance id>", providerID)
}

// Of returns the instance behind a Node with this provider id and these labels.
func Of(providerID string, labels map[string]string) (ID, error) {
	if kind := labels["eks.amazonaws.com/compute-type"]; kind == "fargate" || kind == "hybrid" {
		return ID{}, fmt.Errorf("a %s node is %w", kind, ErrNotEC2)
	}
	return ParseID(providerID)
}
