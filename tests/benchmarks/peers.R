# Rscript peers.R CASE EXAMPLES prints the package, the seconds for one fit with standard errors, and its log-likelihood.
arguments <- commandArgs(trailingOnly = TRUE)
example <- function(name) read.csv(file.path(arguments[2], name))

holzinger_mnlfa <- function() {
  suppressMessages(library(OpenMx))
  mxOption(NULL, "Number of Threads", parallel::detectCores())
  items <- paste0("x", 1:9)
  data <- example("holzinger.csv")[c(items, "male", "age")]
  # Each row holds a baseline and the effects of sex and age.
  coefficients <- function(name, start, baseline, moderated) {
    n <- length(start)
    mxMatrix("Full", n, 3, name = name, values = c(start, numeric(2 * n)),
             free = c(rep_len(baseline, n), rep_len(moderated, 2 * n)))
  }
  model <- mxModel(
    "pupils", mxData(data, "raw"),
    mxMatrix("Full", 3, 1, values = 1, labels = c(NA, "data.male", "data.age"), name = "person"),
    coefficients("intercepts", unname(colMeans(data[items])), TRUE, 1:9 %in% c(2, 3, 7)),
    coefficients("loadings", rep(0.7, 9), TRUE, 1:9 %in% c(3, 7)),
    coefficients("residuals", rep(-0.3, 9), TRUE, TRUE),
    coefficients("means", numeric(3), FALSE, TRUE),
    coefficients("variances", numeric(3), FALSE, TRUE),
    coefficients("z", rep(0.3, 3), TRUE, TRUE),
    mxMatrix("Full", 9, 3, values = diag(3)[rep(1:3, each = 3), ], name = "measures"),
    mxAlgebra(vec2diag(loadings %*% person) %*% measures, name = "slopes"),
    mxAlgebra(vec2diag(exp((variances %*% person) / 2)) %&% vechs2full(tanh(z %*% person)) +
              vec2diag(exp(variances %*% person)), name = "factors"),
    mxAlgebra(slopes %&% factors + vec2diag(exp(residuals %*% person)), name = "covariance"),
    mxAlgebra(t(intercepts %*% person + slopes %*% means %*% person), name = "mean"),
    mxExpectationNormal("covariance", "mean", dimnames = items), mxFitFunctionML())
  list(package = "OpenMx", fit = function() -mxRun(model, silent = TRUE)$output$minimum / 2)
}

delinquency_groups <- function() {
  data <- example("delinquency.csv")
  items <- data[-(1:3)]
  factors <- mirt::mirt.model("nonviolent = 1-8\nviolent = 9-18\nCOV = nonviolent*violent")
  table <- mirt::multipleGroup(items, factors, factor(data$male), pars = "values")
  table$est[table$group == "1" & table$item == "GROUP"] <- TRUE
  differs <- table$item %in% c("GROUP", "DS2", "DS14") | (table$name == "d" & table$item %in% c("DS3", "FV1", "DS6"))
  shared <- table[table$est & !differs, ]
  ties <- unname(split(shared$parnum, paste(shared$item, shared$name)))
  list(package = "mirt", fit = function() mirt::extract.mirt(
    mirt::multipleGroup(items, factors, factor(data$male), pars = table, constrain = ties, SE = TRUE, verbose = FALSE),
    "logLik"))
}

bfi_mimic <- function() {
  data <- example("bfi.csv")
  scales <- list(agree = c("A2", "A1", "A3", "A4", "A5"), consc = paste0("C", 1:5),
                 extra = c("E3", "E1", "E2", "E4", "E5"), neuro = paste0("N", 1:5), open = paste0("O", 1:5))
  model <- c(paste(names(scales), "=~", sapply(scales, paste, collapse = " + ")),
             paste(names(scales), "~ female + age10"), "N5 ~ female + age10 + female:age10")
  lavaan::cfa("f =~ A2 + A3 + A4", data)  # loads lavaan's code before the clock starts
  list(package = "lavaan", fit = function() as.numeric(lavaan::logLik(
    lavaan::sem(model, data, missing = "ml", estimator = "MLR", bad.marker.crit = 0))))
}

bfi_graded5 <- function() {
  items <- example("bfi.csv")[1:25]
  for (name in c("A1", "C4", "C5", "E1", "E2", "O2", "O5")) items[[name]] <- 7 - items[[name]]
  factors <- mirt::mirt.model("A = 1-5\nC = 6-10\nE = 11-15\nN = 16-20\nO = 21-25\nCOV = A*C*E*N*O")
  set.seed(1)
  # MH-RM is mirt's method for five dimensions; its log-likelihood is a Monte Carlo estimate.
  list(package = "mirt", fit = function() mirt::extract.mirt(
    mirt::mirt(items, factors, "graded", method = "MHRM", SE = TRUE, verbose = FALSE), "logLik"))
}

case <- get(chartr("-", "_", arguments[1]))()
seconds <- system.time(loglik <- case$fit())[["elapsed"]]
cat(sprintf("%s %s\t%.3f\t%.3f\n", case$package, packageVersion(case$package), seconds, loglik))
