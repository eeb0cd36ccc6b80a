package client

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"golang.org/x/time/rate"
)

// Azure's buckets belong to the whole subscription, so davit takes only part of each.
const (
	machineListsPerMinute, machineListBurst = 200, 600 // of 300 and 900
	setListsPerMinute, setListBurst         = 240, 700 // of 360 and 1,080

	defaultPause = 5 * time.Second
	longestPause = 30 * time.Minute
)

var (
	// Throttling is not retried in place: the caller has other groups to look after.
	readRetries = policy.RetryOptions{
		MaxRetries: 2, RetryDelay: 100 * time.Millisecond, MaxRetryDelay: 2 * time.Second,
		StatusCodes: []int{
			http.StatusRequestTimeout, http.StatusInternalServerError, http.StatusBadGateway,
			http.StatusServiceUnavailable, http.StatusGatewayTimeout,
		},
	}
	// A write that failed may have landed. Only its caller, after a read, can know whether to resend.
	noRetries = policy.RetryOptions{MaxRetries: -1}
)

// pacer is the pipeline policy that spaces list calls, holds back calls that Azure has asked to
// pause, and decides what may be retried.
type pacer struct {
	machineLists, setLists *rate.Limiter

	mu     sync.Mutex
	paused map[string]time.Time
}

func newPacer() *pacer {
	return &pacer{
		machineLists: rate.NewLimiter(machineListsPerMinute/60.0, machineListBurst),
		setLists:     rate.NewLimiter(setListsPerMinute/60.0, setListBurst),
		paused:       map[string]time.Time{},
	}
}

// CanSpareMachineList reports whether a list of machines that could wait fits the budget now.
func (c *Client) CanSpareMachineList() bool {
	return c.pacer.machineLists.Tokens() > machineListBurst/4
}

func (p *pacer) Do(request *policy.Request) (*http.Response, error) {
	raw := request.Raw()
	bucket, limiter := p.classify(raw)
	if wait := p.pause(bucket); wait > 0 {
		return nil, &Error{
			Status: http.StatusTooManyRequests, Code: "TooManyRequests",
			Message: fmt.Sprintf("Azure asked for a pause, of which %s is left", wait.Round(time.Second)),
		}
	}
	if limiter != nil {
		if err := limiter.Wait(raw.Context()); err != nil {
			return nil, err
		}
	}
	retries := noRetries
	if raw.Method == http.MethodGet {
		retries = readRetries
	}
	response, err := request.WithContext(policy.WithRetryOptions(raw.Context(), retries)).Next()
	if err == nil && response.StatusCode == http.StatusTooManyRequests {
		p.hold(bucket, retryAfter(response.Header.Get("Retry-After")))
	}
	return response, err
}

// classify names the budget that a request draws on: Azure counts the two big lists by
// subscription, and most other calls by resource.
func (p *pacer) classify(r *http.Request) (string, *rate.Limiter) {
	path := strings.ToLower(r.URL.Path)
	switch {
	case r.Method != http.MethodGet:
	case strings.HasSuffix(path, "/virtualmachines"):
		return "list machines", p.machineLists
	case strings.HasSuffix(path, "/virtualmachinescalesets"):
		return "list sets", p.setLists
	}
	return r.Method + " " + path, nil
}

func (p *pacer) pause(bucket string) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Until(p.paused[bucket])
}

func (p *pacer) hold(bucket string, wait time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	for other, until := range p.paused {
		if until.Before(now) {
			delete(p.paused, other)
		}
	}
	p.paused[bucket] = now.Add(min(wait, longestPause))
}

func retryAfter(header string) time.Duration {
	if seconds, err := strconv.ParseInt(header, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if when, err := http.ParseTime(header); err == nil {
		return time.Until(when)
	}
	return defaultPause
}
