package plan_test

import (
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestJobsNearTheirEndAreLeftToFinish(t *testing.T) {
	const age = 20 * time.Hour
	// Each tells that a Job takes so long.
	for name, tells := range map[string]func(*scene, *batchv1.Job, time.Duration){
		"a deadline": func(_ *scene, j *batchv1.Job, length time.Duration) {
			j.Spec.ActiveDeadlineSeconds = new(int64(length.Seconds()))
		},
		"the last run of its CronJob": func(s *scene, j *batchv1.Job, length time.Duration) {
			j.OwnerReferences = []metav1.OwnerReference{{Kind: "CronJob", Name: "nightly", UID: "nightly", Controller: new(true)}}
			last := j.DeepCopy()
			last.Name, last.Status.Succeeded = "before", 1
			last.Status.StartTime, last.Status.CompletionTime = new(metav1.NewTime(j.Status.StartTime.Add(-length))), j.Status.StartTime
			s.add(last)
		},
		"its own earlier pods": func(s *scene, j *batchv1.Job, length time.Duration) {
			j.Spec.Completions, j.Status.Succeeded = new(int32(1000)), 100
			j.Status.StartTime = new(metav1.NewTime(s.input.Now.Add(-100*length - age)))
		},
	} {
		for length, moved := range map[time.Duration]bool{age + 10*time.Minute: false, 10 * age: true} {
			t.Run(name+" of "+length.String(), func(t *testing.T) {
				s := newScene(t)
				tells(s, s.wastefulJob(age), length)
				s.decide(0).wantStep(moved)
			})
		}
	}
}

func TestAFarDeadlineIsNoSignThatAJobRunsOn(t *testing.T) {
	s := newScene(t)
	s.wastefulJob(time.Hour).Spec.ActiveDeadlineSeconds = new(int64(24 * 3600))
	s.decide(0).wantStep(false)
}

// wastefulJob has one pod, which a node of half the price would hold.
func (s *scene) wastefulJob(age time.Duration) *batchv1.Job {
	s.settings.ScaleDown.Consolidation.Enabled = true
	n, started := s.node(s.group("dear", "10", 10)), metav1.NewTime(s.input.Now.Add(-age))
	s.group("cheap", "6", 5)
	job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "batch"}, Status: batchv1.JobStatus{StartTime: &started}}
	s.add(job)
	s.pod("batch", "6", on(n), ownedBy("batch/v1", "Job", "batch"), func(p *corev1.Pod) { p.CreationTimestamp = started })
	return job
}
