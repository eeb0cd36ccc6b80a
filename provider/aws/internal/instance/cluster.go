package instance

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

const (
	clusterTagPrefix = "kubernetes.io/cluster/"
	// LegacyTag is the key of the tag's old form, whose value is the cluster's id.
	LegacyTag = "KubernetesCluster"
)

// Cluster is the id in the tag that marks a cluster's resources.
type Cluster string

// TagKey is the key of the cluster's tag. Its value is "owned" on what the cluster made.
func (c Cluster) TagKey() string {
	return clusterTagPrefix + string(c)
}

// TagKeys are the keys of every tag that can mark the cluster.
func (c Cluster) TagKeys() []string {
	return []string{c.TagKey(), LegacyTag}
}

// Marks reports whether the tags make a resource part of the cluster.
func (c Cluster) Marks(tags []types.Tag) bool {
	return slices.Contains(Clusters(tags), c)
}

// Clusters lists the clusters that tags name, in the current form or the old one.
func Clusters(tags []types.Tag) []Cluster {
	var found []Cluster
	for _, tag := range tags {
		if id, ok := strings.CutPrefix(aws.ToString(tag.Key), clusterTagPrefix); ok {
			found = append(found, Cluster(id))
		} else if aws.ToString(tag.Key) == LegacyTag {
			found = append(found, Cluster(aws.ToString(tag.Value)))
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// Claimed reports whether tags name some cluster in the current form.
func Claimed(tags []types.Tag) bool {
	return slices.ContainsFunc(tags, func(tag types.Tag) bool { return strings.HasPrefix(aws.ToString(tag.Key), clusterTagPrefix) })
}

// OnlyCluster returns the one cluster that tags name.
func OnlyCluster(tags []types.Tag) (Cluster, error) {
	switch found := Clusters(tags); len(found) {
	case 0:
		return "", errors.New("it has no " + clusterTagPrefix + "<id> tag")
	case 1:
		return found[0], nil
	default:
		return "", fmt.Errorf("its tags name several clusters: %q", found)
	}
}

// Filter builds a filter for EC2's Describe calls.
func Filter(name string, values ...string) types.Filter {
	return types.Filter{Name: &name, Values: values}
}
