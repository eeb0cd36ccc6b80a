package ecr

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/ecr"
	"github.com/aws/aws-sdk-go-v2/service/ecrpublic"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go/logging"
)

const roleAnnotation = "eks.amazonaws.com/ecr-role-arn"

var errNoToken = errors.New("the answer has no token")

type token struct {
	encoded string
	expires *time.Time
}

// identityToken is a service account's token, for STS.
type identityToken string

func (t identityToken) GetIdentityToken() ([]byte, error) { return []byte(t), nil }

func fetchToken(ctx context.Context, r registry, req request) (token, error) {
	cfg, err := config.LoadDefaultConfig(ctx,
		config.WithRegion(r.region),
		config.WithHTTPClient(awshttp.NewBuildableClient().WithTimeout(30*time.Second)),
		config.WithLogger(logging.Nop{}),
	)
	if err != nil {
		return token{}, err
	}
	// A role that cannot be assumed is an error: the node's own credentials may allow more.
	if role := cmp.Or(req.ServiceAccountAnnotations[roleAnnotation], os.Getenv("AWS_ECR_ROLE_ARN")); role != "" && req.ServiceAccountToken != "" {
		cfg.Credentials = stscreds.NewWebIdentityRoleProvider(sts.NewFromConfig(cfg), role, identityToken(req.ServiceAccountToken),
			func(o *stscreds.WebIdentityRoleOptions) { o.RoleSessionName = "ecr-credential-provider" })
	}
	if r.public {
		out, err := ecrpublic.NewFromConfig(cfg, r.publicEndpoint).GetAuthorizationToken(ctx, &ecrpublic.GetAuthorizationTokenInput{})
		if err != nil || out.AuthorizationData == nil {
			return token{}, cmp.Or(err, errNoToken)
		}
		return token{aws.ToString(out.AuthorizationData.AuthorizationToken), out.AuthorizationData.ExpiresAt}, nil
	}
	out, err := ecr.NewFromConfig(cfg, r.privateEndpoint).GetAuthorizationToken(ctx, &ecr.GetAuthorizationTokenInput{})
	if err != nil || len(out.AuthorizationData) == 0 {
		return token{}, cmp.Or(err, errNoToken)
	}
	return token{aws.ToString(out.AuthorizationData[0].AuthorizationToken), out.AuthorizationData[0].ExpiresAt}, nil
}

// privateEndpoint picks the API endpoint of the registry's own kind, unless the user has named one.
func (r registry) privateEndpoint(o *ecr.Options) {
	if r.fips && o.BaseEndpoint == nil {
		o.EndpointOptions.UseFIPSEndpoint = aws.FIPSEndpointStateEnabled
	}
	if r.dualStack && o.BaseEndpoint == nil {
		o.EndpointOptions.UseDualStackEndpoint = aws.DualStackEndpointStateEnabled
	}
}

func (r registry) publicEndpoint(o *ecrpublic.Options) {
	if r.dualStack && o.BaseEndpoint == nil {
		o.EndpointOptions.UseDualStackEndpoint = aws.DualStackEndpointStateEnabled
	}
}
