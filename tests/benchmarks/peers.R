# Rscript peers.R CASE FOLDER prints the package, its seconds with standard errors, and its log-likelihood or statistic.
arguments <- commandArgs(trailingOnly = TRUE)
example <- function(name) read.csv(file.path(arguments[2], name))

here <- dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE)))
statements <- function(name) grep("^[@#]", readLines(file.path(here, "models", name)), value = TRUE, invert = TRUE)

# Every mean, variance and correlation is moderated by both covariates, and so are the named intercepts and loadings.
linear_mnlfa <- function(data, scales, covariates, intercepts, loadings) {
  suppressMessages(library(OpenMx))
  mxOption(NULL, "Number of Threads", parallel::detectCores())
  items <- unlist(scales)
  size <- length(scales)
  # Each row holds a baseline and the two effects.
  coefficients <- function(name, start, baseline, moderated) {
    n <- length(start)
    mxMatrix("Full", n, 3, name = name, values = c(start, numeric(2 * n)),
             free = c(rep_len(baseline, n), rep_len(moderated, 2 * n)))
  }
  model <- mxModel(
    "people", mxData(data[c(items, covariates)], "raw"),
    mxMatrix("Full", 3, 1, values = 1, labels = c(NA, paste0("data.", covariates)), name = "person"),
    coefficients("intercepts", unname(colMeans(data[items], na.rm = TRUE)), TRUE, items %in% intercepts),
    coefficients("loadings", rep(0.7, length(items)), TRUE, items %in% loadings),
    coefficients("residuals", rep(-0.3, length(items)), TRUE, TRUE),
    coefficients("means", numeric(size), FALSE, TRUE),
    coefficients("variances", numeric(size), FALSE, TRUE),
    coefficients("z", rep(0.3, choose(size, 2)), TRUE, TRUE),
    mxMatrix("Full", length(items), size, values = diag(size)[rep(seq(size), lengths(scales)), ], name = "measures"),
    mxAlgebra(vec2diag(loadings %*% person) %*% measures, name = "slopes"),
    mxAlgebra(vec2diag(exp((variances %*% person) / 2)) %&% vechs2full(tanh(z %*% person)) +
              vec2diag(exp(variances %*% person)), name = "factors"),
    mxAlgebra(slopes %&% factors + vec2diag(exp(residuals %*% person)), name = "covariance"),
    mxAlgebra(t(intercepts %*% person + slopes %*% means %*% person), name = "mean"),
    mxExpectationNormal("covariance", "mean", dimnames = items), mxFitFunctionML())
  list(package = "OpenMx", fit = function() -mxRun(model, silent = TRUE)$output$minimum / 2)
}

holzinger_mnlfa <- function() {
  scales <- unname(split(paste0("x", 1:9), rep(1:3, each = 3)))
  linear_mnlfa(example("holzinger.csv"), scales, c("male", "age"), c("x2", "x3", "x7"), c("x3", "x7"))
}

ds14_mnlfa <- function() {
  scales <- list(paste0("Si", c(1, 3, 6, 8, 10, 11, 14)), paste0("Na", c(2, 4, 5, 7, 9, 12, 13)))
  studied <- setdiff(unlist(scales), c("Si3", "Si11", "Na4", "Na12"))
  linear_mnlfa(example("ds14.csv"), scales, c("male", "age10"), studied, studied)
}

with_lavaan <- function(...) list(package = "lavaan", fit = function() as.numeric(lavaan::logLik(do.call(lavaan::cfa, list(...)))))

holzinger_cfa <- function() with_lavaan(statements("holzinger-cfa.mnl"), example("holzinger.csv"))

two_level <- function() with_lavaan(statements("two-level.mnl"), example("twolevel.csv"), cluster = "cluster")

ipip_partial <- function() {
  with_lavaan(statements("ipip-partial.mnl"), example("ipip.csv"), group = "sex", std.lv = TRUE, estimator = "MLR",
              group.equal = c("loadings", "intercepts", "residuals"), bad.marker.crit = 0,
              group.partial = c("a2~1", "e6~1", "n1~1", "n2~1", "c8~~c8", "n1~~n1", "n2~~n2"))
}

# Only the first fit needs its tests.
replicate_weights <- function() {
  data <- example("pisa_replicates.csv")
  on <- function(weight, ...) lavaan::sem(statements("replicate-weights.mnl"), data, sampling.weights = weight,
                                          meanstructure = TRUE, se = "none", ...)
  list(package = "lavaan", fit = function() {
    full <- on("W_FSTUWT")
    refits <- sapply(paste0("W_FSTR", 1:80), function(weight) lavaan::coef(on(weight, test = "none")))
    errors <- sqrt(rowSums((refits - lavaan::coef(full))^2) / 20)
    as.numeric(lavaan::logLik(full))
  })
}

product_indicators <- function() {
  data <- example("two_groups.csv")
  items <- paste0("x", 1:10)
  deviations <- function(x) x - mean(x)
  for (item in items) data[[paste0("p", item)]] <- deviations(deviations(data[[item]]) * deviations(data$focal))
  freeing <- function(studied) lavaan::cfa(
    c(paste("trait =~", items), paste0("product =~ p", items), "violator =~ 1*focal", "focal ~~ 0*focal",
      paste0(items, " ~~ p", items), paste0("violator =~ NA*", studied), paste("product =~", studied)),
    data, estimator = "MLM", bad.marker.crit = 0)
  list(package = "lavaan", fit = function() {
    free <- freeing(items[1:8])
    tests <- lapply(1:8, function(at) lavaan::lavTestLRT(free, freeing(items[1:8][-at]), method = "satorra.bentler.2010"))
    sum(sapply(tests, function(test) test[2, "Chisq diff"]))
  })
}

anxiety_graded <- function() {
  data <- example("anxiety.csv")
  items <- paste0("R", 1:29)
  list(package = "mirt", fit = function() mirt::extract.mirt(mirt::multipleGroup(
    data[items], 1, factor(data$age), itemtype = "graded", invariance = c(items, "free_means", "free_var"),
    SE = TRUE, verbose = FALSE), "logLik"))
}

bfi_graded2 <- function() {
  items <- example("bfi.csv")[11:20]
  items[1:2] <- 7 - items[1:2]
  factors <- mirt::mirt.model("E = 1-5\nN = 6-10\nCOV = E*N")
  list(package = "mirt", fit = function() mirt::extract.mirt(
    mirt::mirt(items, factors, "graded", SE = TRUE, verbose = FALSE), "logLik"))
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

# WLSMV, which is what lavaan gives ordinal items. It has no likelihood.
eight_factors <- function() {
  data <- example("eight_factors.csv")
  model <- paste0("f", rep(1:8, each = 6), " =~ ", names(data))
  list(package = "lavaan", fit = function() {
    lavaan::fitMeasures(lavaan::cfa(model, data, std.lv = TRUE, ordered = names(data)))
    NaN
  })
}

shape_items <- function(data) data[grep("^y", names(data))]
shape_model <- function(data, size) paste0("f", rep(seq(size), each = ncol(shape_items(data)) / size), " =~ ", names(shape_items(data)))

with_tam <- function(data, ...) {
  force(data)
  list(package = "TAM", fit = function() -TAM::tam.mml.2pl(shape_items(data), ..., verbose = FALSE)$deviance / 2)
}

long_binary <- function() with_tam(example("long-binary.csv"))

sites_impact <- function() with_tam(data <- example("sites-impact.csv"), group = data$site)

long_ordinal <- function() {
  items <- shape_items(example("long-ordinal.csv"))
  list(package = "mirt", fit = function() mirt::extract.mirt(mirt::mirt(items, 1, SE = TRUE, verbose = FALSE), "logLik"))
}

long_continuous <- function() {
  data <- example("long-continuous.csv")
  list(package = "lavaan", fit = function() lavaan::fitMeasures(
    lavaan::cfa(shape_model(data, 5), data, std.lv = TRUE, meanstructure = TRUE), "logl"))
}

sites_invariance <- function() {
  data <- example("sites-invariance.csv")
  step <- function(count) lavaan::fitMeasures(lavaan::cfa(
    shape_model(data, 2), data, group = "site", group.equal = c("", "loadings", "intercepts", "residuals")[1:count]), "logl")
  list(package = "lavaan", fit = function() sapply(1:4, step)[1])
}

case <- get(chartr("-", "_", arguments[1]))()
invisible(loadNamespace(case$package))
seconds <- c()
# A quick case is repeated, so that loading the package's code does not count.
while (length(seconds) < 6 && sum(seconds) < 6) seconds <- c(seconds, system.time(loglik <- case$fit())[["elapsed"]])
seconds <- if (length(seconds) > 1) median(seconds[-1]) else seconds
cat(sprintf("%s %s\t%.3f\t%.3f\n", case$package, packageVersion(case$package), seconds, loglik))
