package cluster

import (
	"cmp"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

// Job is what tells when a Job's pods will end.
type Job struct {
	// series is its controller, such as a CronJob. It is empty if there is none.
	series types.UID
	// completed and deadline may be zero.
	started, completed, deadline time.Time
	// rounds is how many pods have succeeded, for each that runs at once.
	rounds float64
}

func newJob(o *batchv1.Job) Job {
	j := Job{started: ptr.Deref(o.Status.StartTime, o.CreationTimestamp).Time, completed: ptr.Deref(o.Status.CompletionTime, metav1.Time{}).Time,
		rounds: float64(o.Status.Succeeded) / float64(max(1, ptr.Deref(o.Spec.Parallelism, 1)))}
	if ref := metav1.GetControllerOfNoCopy(o); ref != nil {
		j.series = ref.UID
	}
	const decade = 10 * 365 * 24 * 3600
	if seconds := ptr.Deref(o.Spec.ActiveDeadlineSeconds, decade); seconds < decade {
		j.deadline = j.started.Add(time.Duration(seconds) * time.Second)
	}
	return j
}

// JobEnds foresees the ends of Jobs' pods.
type JobEnds struct {
	jobs map[Name]Job
	// latest has, for each series, the Job that completed last.
	latest map[types.UID]Job
}

// NewJobEnds learns from the Jobs that have completed.
func NewJobEnds(jobs map[Name]Job) JobEnds {
	e := JobEnds{jobs, map[types.UID]Job{}}
	for _, j := range jobs {
		last := e.latest[j.series]
		later := cmp.Or(j.completed.Compare(last.completed), last.started.Compare(j.started), cmp.Compare(j.rounds, last.rounds)) > 0
		if j.series != "" && !j.completed.IsZero() && later {
			e.latest[j.series] = j
		}
	}
	return e
}

// Of goes by how long the Job's other pods took, or else the Job before it, or else by the guess. A
// deadline only ever brings the end forward, as most are far longer than their Jobs take.
func (e JobEnds) Of(pod *Pod, now, guess time.Time) time.Time {
	end := guess
	j, known := e.jobs[pod.Workload().Name]
	switch last, repeats := e.latest[j.series]; {
	case !known:
	case j.rounds > 0:
		// The pods that run now are half way, on the whole. Before that, the first are still ending.
		end = pod.Created.Add(time.Duration(float64(now.Sub(j.started)) / max(1, j.rounds+0.5)))
	case repeats:
		end = pod.Created.Add(time.Duration(float64(last.completed.Sub(last.started)) / max(1, last.rounds)))
	}
	if !j.deadline.IsZero() && j.deadline.Before(end) {
		return j.deadline
	}
	return end
}
