package aws_test

import (
	"fmt"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"

	"github.com/davit/davit/internal/kubetest"
	"github.com/davit/davit/provider/aws/internal/tagging"
)

func TestTaggingIsBatchedAndOutlastsFaults(t *testing.T) {
	t.Parallel()
	v := newSky(t).newVPC()
	for i := range 120 {
		v.register(oldNode(fmt.Sprint("n", i), fmt.Sprint("aws:///eu-west-1a/i-", i)))
	}
	v.register(oldNode("fargate", "aws:///eu-west-1a/ab/fargate-ip-10-0-0-1"))
	v.once("CreateTags", func(c call) reply {
		v.on("CreateTags", func(c call) reply {
			if ids := c.values("ResourceId"); len(ids) > 50 || slices.Contains(ids, "i-7") {
				return refuse("InvalidInstanceID.NotFound")(c)
			}
			return answer(c, "")
		})
		return refuse("UnauthorizedOperation")(c)
	})
	factory := informers.NewSharedInformerFactory(v.kube, 0)
	options := tagging.Options{Tags: map[string]string{"team": "a"}, Workers: 1, Batching: true}
	must(0, v.cloud().StartTagging(t.Context(), options, v.kube, factory))
	factory.Start(t.Context().Done())
	kubetest.Retry(t, "all but the lost instance and Fargate to be tagged", func() error {
		var untagged []string
		for _, node := range must(v.kube.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{LabelSelector: "!" + tagging.Label})).Items {
			untagged = append(untagged, node.Name)
		}
		if slices.Sort(untagged); !slices.Equal(untagged, []string{"fargate", "n7"}) {
			return fmt.Errorf("untagged: %v", untagged)
		}
		return nil
	})
	if calls := v.count("CreateTags"); calls >= 60 {
		t.Errorf("%d calls for 120 instances", calls)
	}
}
