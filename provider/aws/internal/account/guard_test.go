package account

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
)

func TestAGuardStopsOnlyWrites(t *testing.T) {
	var sent atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, r *http.Request) {
		sent.Add(1)
		fmt.Fprintf(reply, "<%[1]sResponse></%[1]sResponse>", r.FormValue("Action"))
	}))
	defer server.Close()
	a := New(aws.Config{Region: "us-east-1", BaseEndpoint: &server.URL, Credentials: credentials.NewStaticCredentialsProvider("id", "secret", "")}, File{})
	var refusal error
	a.GuardWrites(func() error { return refusal })
	client := ec2.NewFromConfig(a.Config(EC2), func(o *ec2.Options) { o.BaseEndpoint = &server.URL })
	for _, refusal = range []error{nil, errors.New("not the leader")} {
		_, read := client.DescribeInstances(t.Context(), &ec2.DescribeInstancesInput{})
		_, write := client.DeleteTags(t.Context(), &ec2.DeleteTagsInput{Resources: []string{"i-1"}})
		if read != nil || !errors.Is(write, refusal) {
			t.Errorf("with %v, a read gave %v and a write %v", refusal, read, write)
		}
	}
	if sent.Load() != 3 {
		t.Errorf("%d requests were sent, want two reads and a write", sent.Load())
	}
}
