package client

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
)

// Error is an answer from Azure, on one line. The SDK's own error prints the whole exchange.
type Error struct {
	Status  int     `json:"-"`
	Code    string  `json:"code"`
	Message string  `json:"message"`
	Details []Error `json:"details"`
}

func (e *Error) Error() string {
	text := cmp.Or(e.Code, fmt.Sprintf("HTTP %d", e.Status))
	if e.Message != "" {
		text += ": " + strings.Join(strings.Fields(e.Message), " ")
	}
	if len(e.Details) > 0 {
		text += " (" + e.Details[0].Error() + ")"
	}
	return text
}

// Answer returns what Azure said, or nil if err is not an answer from it, such as a timeout.
func Answer(err error) *Error {
	if answer, ok := errors.AsType[*Error](err); ok {
		return answer
	}
	sdk, ok := errors.AsType[*azcore.ResponseError](err)
	if !ok {
		return nil
	}
	var body struct{ Error Error }
	if sdk.RawResponse != nil {
		if payload, err := runtime.Payload(sdk.RawResponse); err == nil {
			_ = json.Unmarshal(payload, &body) // A proxy's page leaves only the status to go by.
		}
	}
	body.Error.Status = sdk.StatusCode
	body.Error.Code = cmp.Or(body.Error.Code, sdk.ErrorCode)
	return &body.Error
}

// Wrap says what was being done, and shortens an answer from Azure. It returns nil for nil.
func Wrap(err error, format string, args ...any) error {
	if err == nil {
		return nil
	}
	if _, ok := errors.AsType[*azcore.ResponseError](err); ok {
		err = Answer(err)
	}
	return fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), err)
}

// HasStatus reports whether Azure answered with this HTTP status.
func HasStatus(err error, status int) bool {
	answer := Answer(err)
	return answer != nil && answer.Status == status
}

// IsNotFound reports whether Azure clearly said that the resource does not exist. A bare 404 could
// come from a proxy, and an unknown subscription from signing in to the wrong tenant.
func IsNotFound(err error) bool {
	return HasStatus(err, http.StatusNotFound) &&
		slices.Contains([]string{"NotFound", "ResourceNotFound", "ParentResourceNotFound", "ResourceGroupNotFound"}, Answer(err).Code)
}

// Shortage returns the part of the answer that reports a stock-out or an exhausted quota, or nil.
func (e *Error) Shortage() *Error {
	switch e.Code {
	case "AllocationFailed", "ZonalAllocationFailed", "OverconstrainedAllocationRequest",
		"OverconstrainedZonalAllocationRequest", "SkuNotAvailable", "QuotaExceeded":
		return e
	case "OperationNotAllowed":
		if text := strings.ToLower(e.Message); strings.Contains(text, "quota") || strings.Contains(text, "lowprioritycores") {
			return e
		}
	}
	for i := range e.Details {
		if found := e.Details[i].Shortage(); found != nil {
			return found
		}
	}
	return nil
}
