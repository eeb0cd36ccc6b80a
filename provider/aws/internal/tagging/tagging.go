// Package tagging keeps a set of tags on the instance of every Node.
package tagging

import (
	"context"
	"crypto/md5"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/spf13/pflag"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8stypes "k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"github.com/davit/davit/provider/aws/internal/instance"
)

const (
	// Label holds a digest of the tags that a Node's instance has been given.
	Label = "k8s.io/cloud-provider-aws"

	batchSize  = 50
	maxRetries = 9
	// EC2 may not know a new instance for this long.
	youth = 5 * time.Minute
)

// Options are the controller's flags.
type Options struct {
	Tags      map[string]string
	Resources []string
	RateLimit float64
	Burst     int
	Workers   int
	Batching  bool
}

// AddFlags registers cloud-provider-aws's flags.
func (o *Options) AddFlags(flags *pflag.FlagSet) {
	flags.StringToStringVar(&o.Tags, "tags", nil, "Tags that the tagging controller puts on each node's instance, as key=value,...")
	flags.StringSliceVar(&o.Resources, "resources", []string{"instance"}, "What the tagging controller tags. Only instance is supported.")
	flags.Float64Var(&o.RateLimit, "tagging-controller-rate-limit", 0, "Tagging calls per second. 0 means no limit.")
	flags.IntVar(&o.Burst, "tagging-controller-burst-limit", 0, "Tagging calls that may be made at once, beyond the rate limit.")
	flags.IntVar(&o.Workers, "tagging-controller-concurrent-node-syncs", 1, "Workers of the tagging controller.")
	flags.BoolVar(&o.Batching, "tagging-controller-enable-batching", true, "Tag up to 50 instances with one call.")
}

// Check refuses flags that cannot work, given whether the controller is to run.
func (o *Options) Check(enabled bool) error {
	_, unnamed := o.Tags[""]
	switch {
	case !enabled && len(o.Tags) > 0:
		return errors.New("--tags needs the tagging controller: add --controllers=*,tagging")
	case !enabled:
		return nil
	case len(o.Tags) == 0 || unnamed:
		return errors.New("the tagging controller needs --tags=key=value")
	case !slices.Equal(o.Resources, []string{"instance"}):
		return fmt.Errorf("--resources=%s: only instance is supported", strings.Join(o.Resources, ","))
	case o.RateLimit < 0 || o.Burst < 0 || o.Workers < 1:
		return errors.New("the tagging controller needs a worker, and limits that are not negative")
	}
	return nil
}

// job is to tag one instance or, if its Node is gone, to untag it.
type job struct {
	node, instance string
	created        time.Time
	untag          bool
}

type controller struct {
	ec2    *ec2.Client
	kube   kubernetes.Interface
	log    *slog.Logger
	tags   []types.Tag
	digest string
	size   int
	pace   *rate.Limiter
	queue  workqueue.TypedRateLimitingInterface[job]
	// taking makes the queue's length exact while a worker fills its batch.
	taking sync.Mutex
	nodes  cache.Store
}

func newController(o Options, client *ec2.Client, kube kubernetes.Interface) *controller {
	c := &controller{ec2: client, kube: kube, size: 1, pace: rate.NewLimiter(rate.Inf, 0)}
	if o.Batching {
		c.size = batchSize
	}
	if o.RateLimit > 0 {
		c.pace = rate.NewLimiter(rate.Limit(o.RateLimit), max(o.Burst, 1))
	}
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(o.Tags)) {
		c.tags, pairs = append(c.tags, types.Tag{Key: &key, Value: new(o.Tags[key])}), append(pairs, key+"="+o.Tags[key])
	}
	slices.Sort(pairs)
	c.digest = fmt.Sprintf("%x", md5.Sum([]byte(strings.Join(pairs, ","))))
	return c
}

// TagNode does the controller's work for one Node, with no batch and no retry.
func TagNode(ctx context.Context, o Options, client *ec2.Client, kube kubernetes.Interface, node *corev1.Node) error {
	c := newController(o, client, kube)
	j, due := c.jobFor(node, false)
	if !due {
		return nil
	}
	if err := c.call(ctx, []job{j}); err != nil {
		return err
	}
	return c.label(ctx, j.node)
}

// Start runs the controller in the background until ctx ends.
func Start(ctx context.Context, o Options, client *ec2.Client, kube kubernetes.Interface, factory informers.SharedInformerFactory, log *slog.Logger) error {
	informer := factory.Core().V1().Nodes().Informer()
	c := newController(o, client, kube)
	c.log, c.nodes = log, informer.GetStore()
	c.queue = workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[job](time.Second, 5*time.Minute))
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(node any) { c.enqueue(node, false) },
		UpdateFunc: func(_, node any) { c.enqueue(node, false) },
		DeleteFunc: func(node any) { c.enqueue(node, true) },
	})
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, c.queue.ShutDown)
	for range o.Workers {
		go c.work(ctx)
	}
	return nil
}

func (c *controller) enqueue(object any, deleted bool) {
	if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
		object = missed.Obj
	}
	node, ok := object.(*corev1.Node)
	if !ok {
		return
	}
	// A Node's heartbeats must not cut a retry's wait short.
	if j, due := c.jobFor(node, deleted); due && c.queue.NumRequeues(j) == 0 {
		c.queue.Add(j)
	}
}

func (c *controller) jobFor(node *corev1.Node, deleted bool) (j job, due bool) {
	id, err := instance.Of(node.Spec.ProviderID, node.Labels)
	j = job{node: node.Name, instance: id.Instance, created: node.CreationTimestamp.UTC(), untag: deleted}
	return j, err == nil && (deleted || node.Labels[Label] != c.digest)
}

func (c *controller) work(ctx context.Context) {
	for {
		jobs := c.take()
		if len(jobs) == 0 {
			return
		}
		var tag, untag []job
		for _, j := range jobs {
			switch {
			case c.outdated(j):
				c.queue.Forget(j)
			case j.untag:
				untag = append(untag, j)
			default:
				tag = append(tag, j)
			}
		}
		c.apply(ctx, untag)
		c.apply(ctx, tag)
		for _, j := range jobs {
			c.queue.Done(j)
		}
	}
}

func (c *controller) take() (jobs []job) {
	c.taking.Lock()
	defer c.taking.Unlock()
	for len(jobs) == 0 || len(jobs) < c.size && c.queue.Len() > 0 {
		j, stopped := c.queue.Get()
		if stopped {
			break
		}
		jobs = append(jobs, j)
	}
	return jobs
}

// outdated reports whether the Node has gone since a job to tag it, or come back since one to untag it.
func (c *controller) outdated(j job) bool {
	stored, _, _ := c.nodes.GetByKey(j.node)
	node, exists := stored.(*corev1.Node)
	present := exists && strings.HasSuffix(strings.ToLower(node.Spec.ProviderID), j.instance)
	return present == j.untag || present && node.Labels[Label] == c.digest
}

// apply makes one call for jobs of one kind. Only an unknown instance splits the batch, as it fails the rest.
func (c *controller) apply(ctx context.Context, jobs []job) {
	if len(jobs) == 0 {
		return
	}
	err := c.call(ctx, jobs)
	unknown := instance.Unknown(err)
	if half := len(jobs) / 2; unknown && half > 0 {
		c.apply(ctx, jobs[:half])
		c.apply(ctx, jobs[half:])
		return
	}
	for _, j := range jobs {
		result := err
		if unknown && (j.untag || time.Since(j.created) > youth) {
			result = nil
		} else if err == nil && !j.untag {
			result = c.label(ctx, j.node)
		}
		c.finish(j, result)
	}
}

func (c *controller) call(ctx context.Context, jobs []job) error {
	ids := make([]string, len(jobs))
	for i, j := range jobs {
		ids[i] = j.instance
	}
	if err := c.pace.Wait(ctx); err != nil {
		return err
	}
	if jobs[0].untag {
		_, err := c.ec2.DeleteTags(ctx, &ec2.DeleteTagsInput{Resources: ids, Tags: c.tags})
		return err
	}
	_, err := c.ec2.CreateTags(ctx, &ec2.CreateTagsInput{Resources: ids, Tags: c.tags})
	return err
}

func (c *controller) label(ctx context.Context, node string) error {
	patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:%q}}}`, Label, c.digest)
	_, err := c.kube.CoreV1().Nodes().Patch(ctx, node, k8stypes.MergePatchType, patch, metav1.PatchOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func (c *controller) finish(j job, err error) {
	if err != nil && c.queue.NumRequeues(j) < maxRetries {
		c.log.Warn("Cannot change an instance's tags; will retry", "node", j.node, "instance", j.instance, "error", err)
		c.queue.AddRateLimited(j)
		return
	}
	if err != nil {
		c.log.Error("Giving up on an instance's tags", "node", j.node, "instance", j.instance, "error", err)
	}
	c.queue.Forget(j)
}
