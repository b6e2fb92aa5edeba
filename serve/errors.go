package serve

import (
	"errors"
	"fmt"
	"net/http"
)

// apiError is a failure in OpenAI's shape.
type apiError struct {
	status  int
	Message string  `json:"message"`
	Type    string  `json:"type"`
	Param   *string `json:"param"`
	Code    *string `json:"code"`
}

func (e *apiError) Error() string { return e.Message }

func refuse(status int, code, format string, args ...any) *apiError {
	kind := "invalid_request_error"
	switch {
	case status == http.StatusTooManyRequests:
		kind = "rate_limit_error"
	case status >= http.StatusInternalServerError:
		kind = "server_error"
	}
	return &apiError{status: status, Message: fmt.Sprintf(format, args...), Type: kind, Code: orNull(code)}
}

// invalid blames one parameter of a request.
func invalid(param, format string, args ...any) *apiError {
	return refuse(http.StatusBadRequest, "", format, args...).about(param)
}

func (e *apiError) about(param string) *apiError {
	e.Param = &param
	return e
}

// asAPI takes any error that is not the client's for the server's.
func asAPI(err error) *apiError {
	if known, ok := errors.AsType[*apiError](err); ok {
		return known
	}
	return refuse(http.StatusInternalServerError, "", "%v", err)
}

func orNull(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
