package balancer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/davit/davit/provider/aws/internal/instance"
)

const targetsPerCall = 100

// targets are the cluster's instances behind the nodes.
type targets struct {
	byID map[string]*ec2types.Instance
	// unread are the instances that EC2 would not describe, as while their zone is disrupted, and
	// err says why. They are neither added nor removed.
	unread []string
	err    error
}

func (j *job) targets(ctx context.Context, nodes []*corev1.Node) (targets, error) {
	nodes = slices.DeleteFunc(slices.Clone(nodes), func(n *corev1.Node) bool {
		_, err := j.finder.IDOf(n)
		return err != nil && !errors.Is(err, instance.ErrUnidentified) || !j.spec.selects(labels.Set(n.Labels))
	})
	t, failed := targets{byID: map[string]*ec2types.Instance{}}, map[string]bool{}
	for _, node := range nodes {
		id, _ := j.finder.IDOf(node)
		if id != "" && failed[instance.ZoneOf(node)] {
			t.unread = append(t.unread, id)
			continue
		}
		switch in, err := j.finder.Find(ctx, node, 10*time.Second, func() []*corev1.Node { return nodes }); {
		case errors.Is(err, instance.ErrUnidentified):
		case err != nil:
			t.err = fmt.Errorf("node %s: %w", node.Name, err)
			if id == "" {
				return targets{}, t.err
			}
			t.unread, failed[instance.ZoneOf(node)] = append(t.unread, id), true
		case in != nil && j.settings.Cluster.Marks(in.Tags) && instance.State(in) != ec2types.InstanceStateNameTerminated:
			t.byID[aws.ToString(in.InstanceId)] = in
		}
	}
	return t, nil
}

// register brings those registered into line. It removes first, to make room under the quota.
func (t targets) register(registered []string, add, remove func(ids []string) error) error {
	missing, extra := difference(slices.Sorted(maps.Keys(t.byID)), registered)
	gone, _ := difference(extra, t.unread)
	for ids := range slices.Chunk(gone, targetsPerCall) {
		if err := remove(ids); err != nil {
			return err
		}
	}
	// AWS only registers a running instance.
	missing = slices.DeleteFunc(missing, func(id string) bool { return instance.State(t.byID[id]) != ec2types.InstanceStateNameRunning })
	for ids := range slices.Chunk(missing, targetsPerCall) {
		if err := add(ids); err != nil {
			return err
		}
	}
	return nil
}

// follow keeps a load balancer's targets, and the way to them, as the nodes change. It changes nothing else.
func (j *job) follow(ctx context.Context, lb either, t targets) error {
	switch {
	case lb.classic != nil:
		return errors.Join(j.admitAttachedGroup(ctx, lb.classic, t), j.registerClassic(ctx, lb.classic, t))
	case lb.network != nil:
		groups, err := j.targetGroups(ctx, lb.network)
		if err != nil {
			return err
		}
		return errors.Join(j.copyNetworkRules(ctx, t), j.registerInAll(ctx, groups, t))
	}
	return nil
}
